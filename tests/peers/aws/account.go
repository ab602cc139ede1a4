package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"berth.dev/tests/ledger"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	compute "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

type account struct {
	ec2 *ec2.Client
	elb *elb.Client
}

func newAccount(endpoint string) account {
	keys := credentials.NewStaticCredentialsProvider("test", "test", "")
	config := aws.Config{Region: "us-east-1", BaseEndpoint: &endpoint, Credentials: keys}
	return account{ec2: ec2.NewFromConfig(config), elb: elb.NewFromConfig(config)}
}

// Makes what a cluster called test has: a VPC, subnets, a security group and a node, all of that name.
func (a account) furnish(ctx context.Context, client kubernetes.Interface) {
	vpc := ledger.Must(a.ec2.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: aws.String("198.18.0.0/16")})).Vpc.VpcId
	newSubnet := func(zone, network string) *string {
		input := &ec2.CreateSubnetInput{VpcId: vpc, CidrBlock: &network, AvailabilityZone: &zone}
		return ledger.Must(a.ec2.CreateSubnet(ctx, input)).Subnet.SubnetId
	}
	const zone = "us-east-1a"
	subnet, other := newSubnet(zone, "198.18.0.0/17"), newSubnet("us-east-1b", "198.18.128.0/17")
	group := ledger.Must(a.ec2.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
		VpcId: vpc, GroupName: aws.String("test"), Description: aws.String("test"),
	})).GroupId
	instance := ledger.Must(a.ec2.RunInstances(ctx, &ec2.RunInstancesInput{
		ImageId: aws.String("ami-12345678"), MinCount: aws.Int32(1), MaxCount: aws.Int32(1),
		SubnetId: subnet, SecurityGroupIds: []string{*group},
	})).Instances[0].InstanceId

	var tags []compute.Tag
	for key, value := range map[string]string{
		"Name": "test", "kubernetes.io/cluster/test": "owned", "kubernetes.io/role/internal-elb": "1",
	} {
		tags = append(tags, compute.Tag{Key: &key, Value: &value})
	}
	ledger.Must(a.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{*vpc, *subnet, *other, *group}, Tags: tags}))

	ledger.Must(client.CoreV1().Nodes().Create(ctx, &core.Node{
		ObjectMeta: meta.ObjectMeta{Name: "node-1"},
		Spec:       core.NodeSpec{ProviderID: fmt.Sprintf("aws:///%s/%s", zone, *instance)},
		Status:     core.NodeStatus{Conditions: []core.NodeCondition{{Type: core.NodeReady, Status: core.ConditionTrue}}},
	}, meta.CreateOptions{}))
}

func (a account) listeners() ledger.Listeners {
	ctx := context.Background()
	listeners := ledger.Listeners{}
	for _, balancer := range ledger.Must(a.elb.DescribeLoadBalancers(ctx, nil)).LoadBalancers {
		service := a.serviceOf(ctx, *balancer.LoadBalancerArn)
		query := &elb.DescribeListenersInput{LoadBalancerArn: balancer.LoadBalancerArn}
		for _, listener := range ledger.Must(a.elb.DescribeListeners(ctx, query)).Listeners {
			group := listener.DefaultActions[0].ForwardConfig.TargetGroups[0].TargetGroupArn
			found := ledger.Listener{Identity: *listener.ListenerArn + " " + *group, Targets: a.targetsOf(ctx, group)}
			// One listener of TCP_UDP serves both.
			for protocol := range strings.SplitSeq(strings.ToLower(string(listener.Protocol)), "_") {
				listeners[fmt.Sprintf("%s/%s-%d", service, protocol, *listener.Port)] = found
			}
		}
	}
	return listeners
}

func (a account) serviceOf(ctx context.Context, balancer string) string {
	query := &elb.DescribeTagsInput{ResourceArns: []string{balancer}}
	for _, tag := range ledger.Must(a.elb.DescribeTags(ctx, query)).TagDescriptions[0].Tags {
		if *tag.Key == "service.k8s.aws/stack" {
			_, name, _ := strings.Cut(*tag.Value, "/")
			return name
		}
	}
	return balancer
}

func (a account) targetsOf(ctx context.Context, group *string) []string {
	var targets []string
	query := &elb.DescribeTargetHealthInput{TargetGroupArn: group}
	for _, health := range ledger.Must(a.elb.DescribeTargetHealth(ctx, query)).TargetHealthDescriptions {
		targets = append(targets, fmt.Sprintf("%s:%d", *health.Target.Id, aws.ToInt32(health.Target.Port)))
	}
	slices.Sort(targets)
	return targets
}
