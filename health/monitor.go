package health

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/blockdev"
)

// Options is what a Monitor is made of. Store, Log and Changed may be nil.
type Options struct {
	Host   discovery.Host
	Config Config
	Store  Store
	Log    *slog.Logger
	// Changed is told the key of a volume whose verdict has changed. Run calls
	// it from one goroutine, with no lock held.
	Changed func(key string)
}

// Use is what a volume is being used for.
type Use int

// The uses.
const (
	// Claimed volumes have a tenant, and whatever is mounted from them is watched too.
	Claimed Use = iota
	// Held volumes have no tenant, and are probed and no more.
	Held
	// Idle volumes may also be read by the patrol.
	Idle
	// Wiping volumes are under the agent's own heavy IO, and may be slow.
	Wiping
)

// Monitor probes the volumes that it is told of, and keeps their verdicts.
type Monitor struct {
	reg       *registry
	prober    *prober
	archive   *archive
	scheduler *scheduler
	log       *slog.Logger
	changed   func(key string)
}

// NewMonitor makes a Monitor, which probes nothing until Run.
func NewMonitor(o Options) *Monitor { return newMonitor(o, new(realDrives)) }

func newMonitor(o Options, drives drives) *Monitor {
	log, reg := cmp.Or(o.Log, slog.New(slog.DiscardHandler)), newRegistry(o.Config, o.Store != nil)
	m := &Monitor{
		reg: reg, log: log, changed: o.Changed,
		prober:  &prober{host: o.Host, sysfs: blockdev.NewSysfs(o.Host), drives: drives, boot: o.Host.BootID()},
		archive: &archive{reg: reg, store: o.Store, log: log},
	}
	m.scheduler = &scheduler{
		reg: reg, prober: m.prober, archive: m.archive, reconfigured: make(chan struct{}, 1),
		smart: &smartPoller{reg: reg, drives: drives}, patrol: &patrol{reg: reg, prober: m.prober},
	}
	return m
}

func wake(loop chan struct{}) {
	select {
	case loop <- struct{}{}:
	default:
	}
}

// exitWait is how long Run waits for the last histories to be saved.
const exitWait = time.Second

// Run probes until ctx ends. It does not wait for a probe that is stuck in the
// kernel. It may be called once.
func (m *Monitor) Run(ctx context.Context) {
	if err := m.prober.log.Open(m.prober.host.Dev + "/kmsg"); err != nil {
		m.log.Warn("IO errors in the kernel log will go unseen", "error", err)
	}
	defer m.prober.log.Close()

	var loops sync.WaitGroup
	loops.Go(func() { m.scheduler.welcome(ctx) })
	loops.Go(func() { m.tell(ctx) })
	saved := make(chan struct{})
	go func() {
		defer close(saved)
		m.archive.keepSaving(ctx)
	}()
	m.scheduler.keepSweeping(ctx)
	loops.Wait()
	select {
	case <-saved:
	case <-time.After(exitWait):
	}
}

// Configure takes effect at once.
func (m *Monitor) Configure(cfg Config) {
	m.reg.mu.Lock()
	defer m.reg.mu.Unlock()
	old := m.reg.cfg
	m.reg.cfg = cfg
	if cfg.Interval != old.Interval {
		wake(m.scheduler.reconfigured)
	}
	if !cfg.Smartctl.equal(old.Smartctl) {
		for _, r := range m.reg.records {
			r.asked = time.Time{}
		}
	}
	m.reg.cap.admit()
}

func (m *Monitor) tell(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.reg.news:
		}
		m.reg.mu.Lock()
		verdicts := make(map[string]Verdict, len(m.reg.untold))
		for key := range m.reg.untold {
			verdicts[key] = m.reg.volumes[key].verdict
		}
		clear(m.reg.untold)
		m.reg.mu.Unlock()
		for key, v := range verdicts {
			m.log.Debug("Health verdict", "volume", key, "health", v.State, "probed", v.Probed, "reasons", v.Reasons)
			if m.changed != nil {
				m.changed(key)
			}
		}
	}
}
