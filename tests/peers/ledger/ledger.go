// Package ledger follows the listeners of a cloud, and tells a test about them over HTTP.
package ledger

import (
	"encoding/json"
	"log"
	"net/http"
	"sync"
)

// Listener is one port of a balancer.
type Listener struct {
	// It changes when the cloud replaces something that the port's flows pass through.
	Identity string `json:"identity"`
	// Where it sends traffic, in a cloud that shows this.
	Targets []string `json:"targets,omitempty"`
}

// Listeners have names such as edge-1/tcp-7000.
type Listeners map[string]Listener

type state struct {
	Listeners Listeners `json:"listeners"`
	// The listeners that have been removed, replaced or emptied.
	Cut []string `json:"cut"`
}

// Ledger must observe its cloud between any two changes.
type Ledger struct {
	look  func() Listeners
	mutex sync.Mutex
	state state
}

// New returns the ledger of the cloud that look reads.
func New(look func() Listeners) *Ledger {
	return &Ledger{look: look, state: state{Listeners: Listeners{}, Cut: []string{}}}
}

// Observe reads the cloud, and notes what has been cut since the last time.
func (l *Ledger) Observe() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	now := l.look()
	for name, was := range l.state.Listeners {
		is, exists := now[name]
		if !exists || is.Identity != was.Identity || len(is.Targets) == 0 && len(was.Targets) > 0 {
			l.state.Cut = append(l.state.Cut, name)
		}
	}
	l.state.Listeners = now
}

// ServeHTTP answers with the state. A DELETE then forgets what was cut.
func (l *Ledger) ServeHTTP(reply http.ResponseWriter, request *http.Request) {
	l.Observe()
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if err := json.NewEncoder(reply).Encode(l.state); err != nil {
		log.Print(err)
	}
	if request.Method == http.MethodDelete {
		l.state.Cut = []string{}
	}
}

// Check ends the program at an error.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Must is Check for a call that also returns a value.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}
