package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/forecast"
)

// verdictMargin is added to the probe timeout, for the probes that confirm a fault.
const verdictMargin = 5 * time.Second

// Plan is what an agent would do on a node now.
type Plan = forecast.Plan

// MakePlan looks at the node and the cluster once, and changes neither.
func MakePlan(ctx context.Context, o Options) (Plan, error) {
	cfg, err := config.Load(o.ConfigDir, o.StateDir)
	if err != nil {
		return Plan{}, err
	}
	cfg.Health.Patrol.Enabled = false
	a := newAgent(o)
	a.observer = newObserver()
	a.config.Store(cfg)
	if a.cluster, err = a.connect(); err != nil {
		return Plan{}, err
	}
	defer a.cluster.close()
	defer a.queue.ShutDown()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := inOrder(ctx, a.copyLedger, a.readNode); err != nil {
		return Plan{}, err
	}
	a.assemble(ctx)
	if err := inOrder(ctx, a.scanner.first, a.findPVs, a.jobs.Survey, a.recallRetired); err != nil {
		return Plan{}, err
	}
	a.awaitVerdicts(ctx)

	view := a.reconciler.View()
	plan := Plan{Node: o.NodeName, Volumes: []forecast.Forecast{}, Warnings: viewWarnings(view)}
	for _, path := range slices.Sorted(maps.Keys(a.reconciler.Paths())) {
		// A disk that hangs must not keep the others out of the plan.
		limited, cancel := context.WithTimeout(ctx, passTimeout)
		forecasts, err := forecast.Foresee(limited, a.reconciler, path)
		cancel()
		if err != nil {
			return Plan{}, fmt.Errorf("cannot tell what would become of %s: %w", path, err)
		}
		plan.Volumes = append(plan.Volumes, forecasts...)
	}
	return plan, ctx.Err()
}

func inOrder(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// awaitVerdicts leaves a disk that does not answer in time as Unknown.
func (a *agent) awaitVerdicts(ctx context.Context) {
	limit := a.config.Load().Health.Timeout + verdictMargin
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, limit, true, func(ctx context.Context) (bool, error) {
		select {
		case <-a.rescan: // an entry that was slow has answered
			_, _ = a.scanner.scan()
		default:
		}
		return forecast.Settled(ctx, a.reconciler), nil
	})
}
