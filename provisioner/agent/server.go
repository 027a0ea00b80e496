package agent

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/metrics"
)

// serve answers from memory, so that no disk can stall a scrape or a probe.
func (a *agent) serve() (stop func(), err error) {
	routes := map[string]http.Handler{
		"/healthz":                     check(func() error { return nil }),
		"/ready":                       check(func() error { return errors.Join(a.working(), a.entriesUsable()) }),
		"/ready/agent":                 check(a.working),
		"/ready/DiscovererReadyzCheck": check(a.entriesUsable),
	}
	if _, taken := routes[a.MetricsPath]; taken || a.MetricsPath == "" || a.MetricsPath[0] != '/' {
		return nil, fmt.Errorf("--metrics-path %q must start with / and differ from the health routes", a.MetricsPath)
	}
	routes[a.MetricsPath] = promhttp.HandlerFor(a.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
	listener, err := net.Listen("tcp", a.ListenAddress)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics; set another --listen-address: %w", err)
	}
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if route, ok := routes[r.URL.Path]; ok {
			route.ServeHTTP(w, r)
		} else {
			http.NotFound(w, r)
		}
	})}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			a.Log.Error("the HTTP server has ended", "error", err)
		}
	}()
	return func() { _ = server.Close() }, nil // no reply is worth waiting for
}

// check is a route that says ok, or why not.
type check func() error

func (c check) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if err := c(); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = fmt.Fprintln(w, "ok") // the client may have left
}

var errStarting = errors.New("the agent is starting")

// working tells what keeps the agent as a whole from its work.
func (a *agent) working() error {
	if !a.started.Load() {
		return errors.Join(errStarting, a.faults.get(startFault))
	}
	return errors.Join(a.faults.get(apiFault, accessFault, scanFault), a.ledger.Fault())
}

// entriesUsable is upstream's readiness: no directory or entry is at fault.
func (a *agent) entriesUsable() error {
	if !a.started.Load() {
		return errStarting
	}
	view := a.reconciler.View()
	var errs []error
	for _, dir := range slices.Sorted(maps.Keys(view.Unlisted)) {
		errs = append(errs, view.Unlisted[dir])
	}
	for _, path := range slices.Sorted(maps.Keys(view.Places)) {
		if err := view.Places[path].Refusal; err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", discovery.Printable(string(path)), err))
		}
	}
	return errors.Join(errs...)
}

func (a *agent) state() metrics.State {
	state := metrics.State{Node: a.NodeName, Version: a.Version, Working: a.working() == nil, ConfigValid: a.faults.get(configFault) == nil}
	if !a.started.Load() {
		return state
	}
	view := a.reconciler.View()
	state.Refused = map[string]int{}
	for name := range view.Config.Classes {
		state.Refused[name] = 0
	}
	for _, place := range view.Places {
		if place.Refusal != nil {
			state.Refused[place.Class.Name]++
		}
	}
	if a.observer != nil {
		state.PVs = a.observer.PVs()
		return state
	}
	state.Paused = a.pauses.shown(slices.Collect(maps.Keys(view.Config.Classes)))
	for _, known := range a.reconciler.PVs.All() {
		state.PVs = append(state.PVs, known.PV)
	}
	state.Undelivered = len(a.ledger.Outbox())
	state.Wipes, state.Retired = a.reconciler.Schedule.Wipes(), a.reconciler.Retired.List()
	return state
}
