// Runs kubernetes/cloud-provider's service controller on a small cloud, which a test watches and steers over HTTP.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"sync"
	"time"

	"berth.dev/tests/ledger"
	core "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/controllers/service"
	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/metrics/prometheus/controllers"
)

// How long the cloud takes over a balancer.
const syncTime = 700 * time.Millisecond

type knobs struct {
	// How many syncs have ended.
	Syncs int `json:"syncs"`
	// Whether it refuses a whole Service for one UDP port, as OCI does.
	RefusesUDP bool `json:"refusesUDP"`
	// So many of the next syncs fail.
	PassingErrors int `json:"passingErrors"`
}

type cloud struct {
	cloudprovider.Interface
	ledger  *ledger.Ledger
	mutex   sync.Mutex
	knobs   knobs
	ports   map[string][]string
	numbers map[string]int
}

func (c *cloud) ProviderName() string { return "small" }

func (c *cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c, true }

func (c *cloud) GetLoadBalancerName(_ context.Context, _ string, wanted *core.Service) string {
	return wanted.Name
}

func (c *cloud) GetLoadBalancer(_ context.Context, _ string, wanted *core.Service) (*core.LoadBalancerStatus, bool, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	_, exists := c.ports[wanted.Name]
	return c.status(wanted.Name), exists, nil
}

func (c *cloud) EnsureLoadBalancer(_ context.Context, _ string, wanted *core.Service, _ []*core.Node) (*core.LoadBalancerStatus, error) {
	time.Sleep(syncTime)
	defer c.ledger.Observe()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.knobs.Syncs++
	if c.knobs.PassingErrors > 0 {
		c.knobs.PassingErrors--
		return nil, errors.New("the cloud's API is busy")
	}
	var names []string
	for _, port := range wanted.Spec.Ports {
		if c.knobs.RefusesUDP && port.Protocol == core.ProtocolUDP {
			return nil, errors.New("this balancer cannot be made")
		}
		names = append(names, port.Name)
	}
	c.ports[wanted.Name] = names
	return c.status(wanted.Name), nil
}

func (c *cloud) UpdateLoadBalancer(context.Context, string, *core.Service, []*core.Node) error {
	return nil
}

func (c *cloud) EnsureLoadBalancerDeleted(_ context.Context, _ string, wanted *core.Service) error {
	defer c.ledger.Observe()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	delete(c.ports, wanted.Name)
	return nil
}

func (c *cloud) listeners() ledger.Listeners {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	listeners := ledger.Listeners{}
	for balancer, names := range c.ports {
		for _, name := range names {
			listeners[balancer+"/"+name] = ledger.Listener{}
		}
	}
	return listeners
}

// As Hetzner does, it lists a private and an IPv6 address beside the public one.
func (c *cloud) status(balancer string) *core.LoadBalancerStatus {
	if c.numbers[balancer] == 0 {
		c.numbers[balancer] = len(c.numbers) + 1
	}
	var status core.LoadBalancerStatus
	for _, start := range []string{"10.0.10.", "2001:db8::", "203.0.113."} {
		status.Ingress = append(status.Ingress, core.LoadBalancerIngress{IP: fmt.Sprint(start, c.numbers[balancer])})
	}
	return &status
}

// A POST changes the fields that it names. Every request gets them all.
func (c *cloud) ServeHTTP(reply http.ResponseWriter, request *http.Request) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if request.Method == http.MethodPost {
		ledger.Check(json.NewDecoder(request.Body).Decode(&c.knobs))
	}
	ledger.Check(json.NewEncoder(reply).Encode(c.knobs))
}

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the cluster")
	listen := flag.String("listen", "127.0.0.1:0", "where to serve the ledger and the knobs")
	flag.Parse()
	config := ledger.Must(clientcmd.BuildConfigFromFlags("", *kubeconfig))
	config.QPS, config.Burst = 20, 30
	client := kubernetes.NewForConfigOrDie(config)

	small := &cloud{ports: map[string][]string{}, numbers: map[string]int{}}
	small.ledger = ledger.New(small.listeners)
	factory := informers.NewSharedInformerFactory(client, 0)
	watches := factory.Core().V1()
	controller := ledger.Must(service.New(small, client, watches.Services(), watches.Nodes(), "test", featuregate.NewFeatureGate()))
	ctx := context.Background()
	factory.Start(ctx.Done())
	go controller.Run(ctx, 1, controllers.NewControllerManagerMetrics("test"))
	http.Handle("/ledger", small.ledger)
	http.Handle("/knobs", small)
	ledger.Check(http.ListenAndServe(*listen, nil))
}
