package main

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"berth.dev/tests/ledger"
	"github.com/GoogleCloudPlatform/k8s-cloud-provider/pkg/cloud"
	"github.com/GoogleCloudPlatform/k8s-cloud-provider/pkg/cloud/filter"
	"github.com/GoogleCloudPlatform/k8s-cloud-provider/pkg/cloud/meta"
	"github.com/GoogleCloudPlatform/k8s-cloud-provider/pkg/cloud/mock"
	"google.golang.org/api/compute/v1"
	"k8s.io/cloud-provider-gcp/providers/gce"
)

// How long the cloud takes over a forwarding rule or a firewall.
const changeTime = 700 * time.Millisecond

// The mock cloud, with addresses and delays.
type project struct {
	cloud   *gce.Cloud
	ledger  *ledger.Ledger
	counter atomic.Uint64
}

func newProject(values gce.TestClusterValues) *project {
	p := &project{cloud: gce.NewFakeGCECloud(values)}
	p.ledger = ledger.New(p.listeners)
	mocks := p.cloud.Compute().(*cloud.MockGCE)
	mocks.MockRegionBackendServices.UpdateHook = mock.UpdateRegionBackendServiceHook
	mocks.MockHealthChecks.UpdateHook = mock.UpdateHealthCheckHook
	mocks.MockAddresses.InsertHook = func(_ context.Context, _ *meta.Key, address *compute.Address, _ *cloud.MockAddresses, _ ...cloud.Option) (bool, error) {
		p.giveAddress(&address.Address)
		return false, nil
	}
	mocks.MockForwardingRules.InsertHook = func(_ context.Context, _ *meta.Key, rule *compute.ForwardingRule, _ *cloud.MockForwardingRules, _ ...cloud.Option) (bool, error) {
		p.beforeChange()
		p.giveAddress(&rule.IPAddress)
		rule.Id = p.counter.Add(1)
		return false, nil
	}
	mocks.MockFirewalls.PatchHook = func(ctx context.Context, key *meta.Key, firewall *compute.Firewall, all *cloud.MockFirewalls, _ ...cloud.Option) error {
		p.beforeChange()
		return mock.UpdateFirewallHook(ctx, key, firewall, all)
	}
	mocks.MockFirewalls.UpdateHook = mocks.MockFirewalls.PatchHook
	return p
}

func (p *project) beforeChange() {
	p.ledger.Observe()
	time.Sleep(changeTime)
}

func (p *project) giveAddress(address *string) {
	if *address == "" {
		*address = fmt.Sprint("203.0.113.", p.counter.Add(1))
	}
}

// A port serves if its Service's firewall allows it, and one of that Service's forwarding rules has it.
func (p *project) listeners() ledger.Listeners {
	ctx, api := context.Background(), p.cloud.Compute()
	firewalls := ledger.Must(api.Firewalls().List(ctx, filter.None))
	listeners := ledger.Listeners{}
	for _, rule := range ledger.Must(api.ForwardingRules().List(ctx, p.cloud.Region(), filter.None)) {
		service, protocol := serviceOf(rule.Description), strings.ToLower(rule.IPProtocol)
		forwarded := numbers(append(slices.Clone(rule.Ports), rule.PortRange))
		for _, number := range allowed(firewalls, service, protocol) {
			if rule.AllPorts || slices.Contains(forwarded, number) {
				listeners[fmt.Sprintf("%s/%s-%d", service, protocol, number)] = ledger.Listener{Identity: fmt.Sprint(rule.Id)}
			}
		}
	}
	return listeners
}

func allowed(firewalls []*compute.Firewall, service, protocol string) []int {
	var found []int
	for _, firewall := range firewalls {
		for _, entry := range firewall.Allowed {
			if serviceOf(firewall.Description) == service && strings.EqualFold(entry.IPProtocol, protocol) {
				found = append(found, numbers(entry.Ports)...)
			}
		}
	}
	return found
}

func serviceOf(description string) string {
	var fields struct {
		Service string `json:"networking.gke.io/service-name"`
	}
	ledger.Check(json.Unmarshal([]byte(description), &fields))
	return path.Base(fields.Service)
}

// Expands spans such as "7000" and "7000-7005".
func numbers(spans []string) []int {
	var found []int
	for _, span := range slices.DeleteFunc(slices.Clone(spans), func(span string) bool { return span == "" }) {
		ends := strings.Split(span, "-")
		last := ledger.Must(strconv.Atoi(ends[len(ends)-1]))
		for number := ledger.Must(strconv.Atoi(ends[0])); number <= last; number++ {
			found = append(found, number)
		}
	}
	return found
}
