// Runs GKE's controller of external passthrough balancers on the mock cloud of Google's own library.
package main

import (
	"context"
	"flag"
	"net/http"
	"time"

	"berth.dev/tests/ledger"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	backendconfigs "k8s.io/ingress-gce/pkg/backendconfig/client/clientset/versioned/fake"
	ingress "k8s.io/ingress-gce/pkg/context"
	"k8s.io/ingress-gce/pkg/flags"
	frontendconfigs "k8s.io/ingress-gce/pkg/frontendconfig/client/clientset/versioned/fake"
	"k8s.io/ingress-gce/pkg/l4lb"
	endpointgroups "k8s.io/ingress-gce/pkg/svcneg/client/clientset/versioned/fake"
	"k8s.io/ingress-gce/pkg/test"
	"k8s.io/ingress-gce/pkg/utils/namer"
	"k8s.io/klog/v2"
)

func main() {
	// This gives the controller its usual settings.
	flags.Register()
	kubeconfig := flag.String("kubeconfig", "", "the cluster")
	listen := flag.String("listen", "127.0.0.1:0", "where to serve the ledger")
	mixes := flag.Bool("mixed-protocols", false, "whether a Service may have both TCP and UDP")
	flag.Parse()
	client := kubernetes.NewForConfigOrDie(ledger.Must(clientcmd.BuildConfigFromFlags("", *kubeconfig)))

	values := test.DefaultTestClusterValues()
	project := newProject(values)
	for _, node := range ledger.Must(test.CreateAndInsertNodes(project.cloud, []string{"node-1"}, values.ZoneName)) {
		ledger.Must(client.CoreV1().Nodes().Create(context.Background(), node, meta.CreateOptions{}))
	}

	config := ingress.ControllerContextConfig{
		Namespace:                  core.NamespaceAll,
		ResyncPeriod:               time.Minute,
		NumL4NetLBWorkers:          5,
		MaxIGSize:                  1000,
		EnableL4NetLBDualStack:     true,
		EnableL4NetLBMixedProtocol: *mixes,
	}
	logger := klog.Background()
	shared := ledger.Must(ingress.NewControllerContext(
		client, backendconfigs.NewSimpleClientset(), frontendconfigs.NewSimpleClientset(), nil,
		endpointgroups.NewSimpleClientset(), nil, nil, nil, client,
		project.cloud, namer.NewNamer("test", "", logger), "test", config, logger,
	))
	go l4lb.NewL4NetLBController(shared, wait.NeverStop, logger).Run()
	shared.Start(wait.NeverStop)
	http.Handle("/ledger", project.ledger)
	ledger.Check(http.ListenAndServe(*listen, nil))
}
