package agent

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/metrics"
)

// serve answers from memory, so that no disk can stall a scrape or a probe.
func (a *agent) serve() (stop func(), err error) {
	return kube.Endpoints{
		Probes: map[string]kube.Probe{
			"/healthz":                     kube.Alive,
			"/ready":                       func() error { return errors.Join(a.working(), a.entriesUsable()) },
			"/ready/agent":                 a.working,
			"/ready/DiscovererReadyzCheck": a.entriesUsable,
		},
		MetricsPath: a.MetricsPath, Metrics: promhttp.HandlerFor(a.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}),
	}.Serve(a.ListenAddress, a.Log)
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
