// Stands between AWS's controller and moto, which plays AWS. It furnishes the account, and keeps its ledger.
package main

import (
	"bytes"
	"context"
	"flag"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"berth.dev/tests/ledger"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

// How long the cloud takes over a listener.
const changeTime = 700 * time.Millisecond

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the cluster")
	listen := flag.String("listen", "127.0.0.1:0", "where to serve AWS's API and the ledger")
	moto := flag.String("moto", "", "moto's URL")
	flag.Parse()
	client := kubernetes.NewForConfigOrDie(ledger.Must(clientcmd.BuildConfigFromFlags("", *kubeconfig)))
	account := newAccount(*moto)
	account.furnish(context.Background(), client)

	// One call at a time, so that the ledger reads no half-made state and misses none.
	var turn sync.Mutex
	book := ledger.New(account.listeners)
	proxy := httputil.NewSingleHostReverseProxy(ledger.Must(url.Parse(*moto)))
	http.HandleFunc("/ledger", func(reply http.ResponseWriter, request *http.Request) {
		turn.Lock()
		defer turn.Unlock()
		book.ServeHTTP(reply, request)
	})
	http.HandleFunc("/", func(reply http.ResponseWriter, request *http.Request) {
		action := actionOf(request)
		if action == "CreateListener" {
			time.Sleep(changeTime)
		}
		turn.Lock()
		defer turn.Unlock()
		if canCut(action) {
			book.Observe()
			defer book.Observe()
		}
		proxy.ServeHTTP(reply, request)
	})
	ledger.Check(http.ListenAndServe(*listen, nil))
}

func actionOf(request *http.Request) string {
	body := ledger.Must(io.ReadAll(request.Body))
	request.Body = io.NopCloser(bytes.NewReader(body))
	return ledger.Must(url.ParseQuery(string(body))).Get("Action")
}

func canCut(action string) bool {
	return action == "ModifyListener" || action == "DeregisterTargets" || strings.HasPrefix(action, "Delete")
}
