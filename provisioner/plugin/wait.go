package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

const (
	tick = 250 * time.Millisecond
	// stallLimit ends a wait for slow work, as it raises an alert for a wipe.
	stallLimit = 30 * time.Minute
)

// ErrNoAnswer means that an agent has outlasted the plugin's patience.
var ErrNoAnswer = errors.New("has not answered")

// NoAnswer is ErrNoAnswer for the agent of one node.
func (p *Plugin) NoAnswer(node string) error {
	return fmt.Errorf("the agent on %s %w in %s; check that it runs. The request stands until it does", node, ErrNoAnswer, p.patience)
}

func stoppedWaiting(ctx context.Context) error {
	return fmt.Errorf("%w; the request stands, and the same command takes up the wait", context.Cause(ctx))
}

// sight is a PV as last seen.
type sight struct {
	Volume
	gone bool
	// silent says that it has not changed for longer than the plugin's patience,
	// and stalled for longer than stallLimit.
	silent, stalled bool
}

// follow calls look with each version of pv, and again on each tick, until it
// is done or fails.
func (p *Plugin) follow(ctx context.Context, pv *corev1.PersistentVolume, look func(sight) (done bool, err error)) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	follower := p.API.Follow(watching, pv)
	now, changed := sight{Volume: volume.FromPV(pv)}, time.Now()
	var outage error
	for {
		now.silent, now.stalled = time.Since(changed) > p.patience, time.Since(changed) > max(stallLimit, p.patience)
		if outage == nil {
			if done, err := look(now); ctx.Err() == nil && (done || err != nil) {
				return err
			}
		} else if now.silent || kube.Denied(outage) {
			return fmt.Errorf("the request stands, but %s cannot be watched: %w", pv.Name, outage)
		}
		select {
		case <-ctx.Done():
			return stoppedWaiting(ctx)
		case <-time.After(tick):
		case err := <-follower.Outages:
			if (err == nil) != (outage == nil) {
				changed = time.Now()
			}
			outage = err
		case v := <-follower.Versions:
			now.gone, changed = v.Gone, time.Now()
			if v.PV != nil {
				now.Volume = volume.FromPV(v.PV)
			}
		}
	}
}

// Poll waits for an answer that is due at once. If none comes within the plugin's
// patience, it returns silence, which may be nil.
// Errors other than a denial count as no answer yet.
func (p *Plugin) Poll(ctx context.Context, silence error, answered func() (bool, error)) error {
	for deadline := time.Now().Add(p.patience); ; {
		done, err := answered()
		switch late := time.Now().After(deadline); {
		case ctx.Err() != nil:
			return stoppedWaiting(ctx)
		case err != nil && (late || kube.Denied(err)):
			return fmt.Errorf("the request stands, but its outcome cannot be read: %w", err)
		case err == nil && done:
			return nil
		case late:
			return silence
		}
		kube.Sleep(ctx, tick)
	}
}
