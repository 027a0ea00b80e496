package kube

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"
)

// Probe is a route that says ok, or why not.
type Probe func() error

func (p Probe) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if err := p(); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = fmt.Fprintln(w, "ok") // the client may have left
}

// Alive is the probe that passes whenever it is answered.
func Alive() error { return nil }

// Endpoints is what a pod shows to kubelet and Prometheus.
type Endpoints struct {
	Probes      map[string]Probe
	MetricsPath string
	Metrics     http.Handler
}

func (e Endpoints) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch probe := e.Probes[r.URL.Path]; {
	case probe != nil:
		probe.ServeHTTP(w, r)
	case r.URL.Path == e.MetricsPath:
		e.Metrics.ServeHTTP(w, r)
	default:
		http.NotFound(w, r)
	}
}

// Serve answers on address until stop is called.
func (e Endpoints) Serve(address string, log *slog.Logger) (stop func(), err error) {
	if !strings.HasPrefix(e.MetricsPath, "/") || e.Probes[e.MetricsPath] != nil {
		return nil, fmt.Errorf("--metrics-path %q must start with / and differ from the health routes", e.MetricsPath)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics; set another --listen-address: %w", err)
	}
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: e}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the HTTP server has ended", "error", err)
		}
	}()
	return func() { _ = server.Close() }, nil // no reply is worth waiting for
}
