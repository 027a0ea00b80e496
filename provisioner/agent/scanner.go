package agent

import (
	"context"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/forecast"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
)

// scanner keeps the reconciler's view of the node up to date.
type scanner struct {
	*agent
	discovery *discovery.Scanner
	watcher   *discovery.Watcher
	linker    linker
	warner    warner
	pool      pool
	// applied is the configuration that the health monitor has.
	applied *config.Config
}

func newScanner(a *agent) *scanner {
	s := &scanner{agent: a, discovery: a.host.NewScanner(a.rescan.raise), linker: linker{agent: a}}
	var err error
	if s.watcher, err = a.host.Watch(a.rescan.raise); err != nil {
		a.Log.Warn("changes are noticed only by the periodic scan", "error", err)
	}
	return s
}

func (s *scanner) first(context.Context) error {
	_, err := s.scan()
	return err
}

// scan also says when another is due because a new device has settled.
func (s *scanner) scan() (due time.Duration, err error) {
	cfg := s.pool.fit(s.config.Load(), s.node.Load().Labels)
	if cfg != s.applied {
		s.applied = cfg
		s.monitor.Configure(cfg.Health)
	}
	dirs := cfg.MountDirs()
	linking := s.started.Load() && s.observer == nil
	if linking {
		s.linker.makeDirectories(cfg)
	}
	if s.watcher != nil {
		s.watcher.Follow(dirs)
	}
	began := time.Now()
	snapshot, err := s.discovery.Scan(dirs)
	if err != nil {
		listings := map[string]discovery.Listing{}
		for _, dir := range dirs {
			listings[dir] = discovery.Listing{Err: err}
		}
		s.reconciler.SetView(nodeview.New(cfg, listings, unreadable{}, began))
		return 0, err
	}
	s.lamps.darkenEmpty(snapshot.Inventory)
	view := nodeview.New(cfg, snapshot.Listings, newHardware(snapshot.Inventory, s.host, s.surveyLayouts(cfg, prepare.Scan{Inventory: snapshot.Inventory, Began: began}, linking)), began)
	if s.observer != nil {
		view = nodeview.New(cfg, forecast.WithSelected(view, snapshot), view.Hardware, began)
		defer s.observer.scanned.raise()
	}
	s.reconciler.SetView(view)
	for _, warning := range s.warner.news(view, snapshot.Inventory) {
		s.Log.Warn(warning)
	}
	if linking {
		due = s.linker.maintain(view, snapshot.Inventory)
	}
	return due, nil
}

// surveyLayouts opens nothing until the node's PVs are known, since one of them
// may say that a disk is now a tenant's.
func (s *scanner) surveyLayouts(cfg *config.Config, scan prepare.Scan, tend bool) []layout.Status {
	for _, l := range s.reconciler.Orders.LayoutsOfPVs() {
		s.layouts.Recall(l)
	}
	if !tend {
		return s.layouts.Survey(scan, nil)
	}
	return s.layouts.Survey(scan, &prepare.Links{Contested: s.reconciler.Orders.Contested, MountDir: func(l layout.Layout) string {
		if class := nodeview.ClassOf(cfg, l); class != nil {
			return class.MountDir
		}
		return ""
	}})
}

func (s *scanner) run(ctx context.Context) {
	if s.watcher != nil {
		defer func() { _ = s.watcher.Close() }() // nothing depends on it any more
	}
	for ctx.Err() == nil {
		began := time.Now()
		due, err := s.scan()
		s.faults.set(scanFault, err)
		if period := min(s.DiscoveryPeriod, s.applied.Health.Interval); due == 0 || due > period {
			due = period
		}
		s.awaitScan(ctx, time.Since(began), due)
	}
}

// awaitScan returns when the next scan is due, after one that took so long.
func (a *agent) awaitScan(ctx context.Context, took, due time.Duration) {
	// However many events come, scans take a third of one core at most.
	kube.Sleep(ctx, min(2*took, time.Second))
	overdue, rested := time.After(due), time.After(restFactor*took)
	var atLeisure signal // nil, and so silent, during the rest
	for {
		select {
		case <-rested:
			atLeisure = a.rescanAtLeisure
			continue
		case <-atLeisure:
		case <-a.rescan:
		case <-overdue:
		case <-ctx.Done():
		}
		return
	}
}
