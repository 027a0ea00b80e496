// Package agent wires the node agent together and runs its loops: the scans,
// the watches, the work queue and the HTTP server. It decides nothing about
// any volume.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"k8s.io/client-go/util/workqueue"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/copier"
	"github.com/diskwarden/diskwarden/provisioner/internal/jobs"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/metrics"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
	"github.com/diskwarden/diskwarden/provisioner/internal/teardown"
)

// stopWait is how long a stop waits for work to end. A call stuck on a hung
// disk is left behind; everything it could have begun is in the ledger.
const stopWait = 5 * time.Second

// Options is what the command line and the environment say.
type Options struct {
	NodeName string
	// Namespace and JobImage are for cleanup Jobs.
	Namespace, JobImage string
	// JobPullSecrets names the Secrets for that image, comma-separated.
	JobPullSecrets             string
	ConfigDir, StateDir        string
	ListenAddress, MetricsPath string
	// PodIP and CopyPort are where other agents reach this one during a copy.
	PodIP            string
	CopyPort         uint16
	DiscoveryPeriod  time.Duration
	ConfigSyncPeriod time.Duration
	Version          string
	API              *rest.Config
	Log              *slog.Logger
}

type agent struct {
	Options
	host     discovery.Host
	registry *prometheus.Registry
	metrics  *metrics.Metrics
	cluster  *cluster
	// observer is nil in an agent that acts.
	observer *observer
	config   atomic.Pointer[config.Config]
	// hostDirs has the hostDir of each mountDir that this process has known.
	hostDirs map[string]string
	node     atomic.Pointer[corev1.Node]
	queue    workqueue.TypedRateLimitingInterface[reconcile.Path]
	// These hold at most one request each.
	rescan, rescanAtLeisure, resyncNode, recheckAccess, recordsDue signal
	faults                                                         faults
	lamps                                                          lamps
	running                                                        sync.WaitGroup

	// These are set by start. Other goroutines may use them once started is.
	ledger     *ledger.Ledger
	layouts    *prepare.Manager
	monitor    *health.Monitor
	jobs       *jobs.Runner
	pauses     *pauses
	reconciler *reconcile.Reconciler
	scanner    *scanner
	started    atomic.Bool
	// discovered is set after the first full discovery.
	discovered atomic.Bool
}

// Run is the agent. It returns nil once ctx ends, and an error only for what
// waiting cannot mend.
func Run(ctx context.Context, o Options) error {
	for {
		if err := newAgent(o).run(ctx); !errors.Is(err, errNowObserving) {
			return err
		}
	}
}

func newAgent(o Options) *agent {
	a := &agent{
		Options: o, host: localHost(o.StateDir), registry: prometheus.NewRegistry(), hostDirs: map[string]string{},
		rescan: newSignal(), rescanAtLeisure: newSignal(), resyncNode: newSignal(), recheckAccess: newSignal(), recordsDue: newSignal(),
	}
	a.faults.log, a.metrics, a.queue = o.Log, metrics.New(a.registry), newQueue(a.disksAt)
	return a
}

func (a *agent) run(ctx context.Context) error {
	o := a.Options
	files, err := config.Read(o.ConfigDir)
	if err == nil {
		err = a.configure(files)
	}
	if err != nil {
		return fmt.Errorf("the configuration in %s is not usable:\n%w", o.ConfigDir, err)
	}
	start := a.start
	if a.config.Load().ObserveOnly {
		a.observer, start = newObserver(), a.startObserving
	}
	a.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), metrics.StateCollector(a.state))
	if a.cluster, err = a.connect(); err != nil {
		return err
	}
	defer a.cluster.close()
	stopServer, err := a.serve()
	if err != nil {
		return err
	}
	defer stopServer()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a.Log.Info("starting", "version", o.Version, "node", o.NodeName)
	a.running.Go(func() { cancel(a.followConfig(ctx, files)) })
	if err = start(ctx); err == nil {
		<-ctx.Done()
	}
	cancel(nil)
	a.stop()
	a.handOverIfUninstalled()
	if cause := context.Cause(ctx); errors.Is(cause, errNowObserving) {
		return cause
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// start waits for all that the agent needs. No volume is touched until every
// PV of the node is known.
func (a *agent) start(ctx context.Context) error {
	if err := a.await(ctx, a.openLedger, a.checkAccess, a.readNode); err != nil {
		return err
	}
	a.assemble(ctx)
	if err := a.await(ctx, a.watchPVs(ctx), a.scanner.first, a.jobs.Survey); err != nil {
		return err
	}
	if err := a.await(ctx, a.adopt, a.recallRetired); err != nil {
		return err
	}
	a.warnAboutSetUp()
	a.started.Store(true)
	a.watchNode(ctx)
	a.running.Go(func() { a.scanner.run(ctx) })
	a.running.Go(func() { a.resync(ctx) })
	a.running.Go(func() { a.followNode(ctx) })
	a.running.Go(func() { a.followAccess(ctx) })
	a.running.Go(func() { a.followClasses(ctx) })
	a.running.Go(func() { a.awaitDiscovery(ctx) })
	a.running.Go(func() { a.deliver(ctx) })
	a.reconciler.EnqueueAll()
	for range workers {
		a.running.Go(func() { a.work(ctx) })
	}
	a.Log.Info("started", "entries", len(a.reconciler.View().Places), "pvs", len(a.reconciler.PVs.All()))
	return nil
}

// await runs the steps side by side, and repeats each until it succeeds.
func (a *agent) await(ctx context.Context, steps ...func(context.Context) error) error {
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		errs := make([]error, len(steps))
		var round sync.WaitGroup
		for i, step := range steps {
			round.Go(func() { errs[i] = step(ctx) })
		}
		round.Wait()
		err := errors.Join(errs...)
		if ctx.Err() != nil || errors.Is(err, ledger.ErrNewerFormat) {
			return errors.Join(ctx.Err(), err)
		}
		a.faults.set(startFault, err)
		if err == nil {
			return nil
		}
		var failed []func(context.Context) error
		for i, step := range steps {
			if errs[i] != nil {
				failed = append(failed, step)
			}
		}
		steps = failed
		kube.Sleep(ctx, pause)
	}
}

func (a *agent) openLedger(ctx context.Context) (err error) {
	if a.ledger == nil {
		if a.ledger, err = ledger.Open(a.StateDir, ledger.WriteDurably, a.Log); err != nil {
			return err
		}
	}
	return a.openLayouts(ctx)
}

func (a *agent) openLayouts(ctx context.Context) (err error) {
	a.layouts, err = openLayouts(a.host, prepare.Options{
		Log: a.Log, Changed: a.rescan.raise, Go: func(job func(context.Context)) { a.running.Go(func() { job(ctx) }) },
	})
	return err
}

func (a *agent) assemble(ctx context.Context) {
	a.monitor = health.NewMonitor(health.Options{
		Host: a.host, Config: a.config.Load().Health, Store: a.ledger, Log: a.Log,
		Changed: func(key string) { a.queue.Add(reconcile.Path(key)) },
	})
	a.registry.MustRegister(a.monitor)
	a.running.Go(func() { a.monitor.Run(ctx) })
	a.jobs = jobs.New(a.cluster.client.BatchV1().Jobs(a.Namespace), a.NodeName, a.JobImage, ids(a.JobPullSecrets))
	a.pauses = newPauses(a.cluster.client, a.NodeName, func() { a.reconciler.EnqueueAll() })
	a.cluster.recordAs(nodeOf(a.node.Load()).Owner(a.config.Load().UseNodeNameOnly), a.NodeName)
	listenHost, _, _ := net.SplitHostPort(a.ListenAddress) // the server already listens there
	a.reconciler = reconcile.New(reconcile.Options{
		Cluster: a.cluster, Disks: disks{a.host, &a.lamps}, Health: a.monitor, Jobs: a.jobs, Layouts: a.layouts, Pauses: a.pauses, Guards: guards{}, Ledger: a.ledger, Metrics: a.metrics,
		After: func(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop },
		Log:   a.Log, Now: time.Now, Uptime: a.host.Uptime, Enqueue: a.queue.Add, Rescan: a.rescan.raise, Version: a.Version,
		RescanAtLeisure: a.rescanAtLeisure.raise,
		Overlays:        teardown.On(a.host),
		Copier:          copier.New(a.host, copier.Network{Host: listenHost, PodIP: a.PodIP, FirstPort: a.CopyPort}),
		RetiredChanged:  func() { a.resyncNode.raise(); a.recordsDue.raise() },
		Go:              func(job func(context.Context)) { a.running.Go(func() { job(ctx) }) },
	})
	a.reconciler.SetNode(*nodeOf(a.node.Load()))
	a.scanner = newScanner(a)
}

// stop keeps the ledger's lock if anything still runs: it then ends with the
// process, and so with the last write in flight.
func (a *agent) stop() {
	a.queue.ShutDown()
	stopped := make(chan struct{})
	go func() {
		a.running.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
		if a.ledger != nil && a.observer == nil {
			_ = a.ledger.Repair() // the next start treats what is missing as unknown
			_ = a.ledger.Close()  // only the lock is closed
		}
		a.Log.Info("stopped")
	case <-time.After(stopWait):
		a.Log.Warn("stopped, leaving behind a call that has not returned")
	}
}

// handOverIfUninstalled leaves the node's mount points as the agent found them, and lists the
// volumes that were retired last, since uninstall guards only those that are listed.
func (a *agent) handOverIfUninstalled() {
	if !a.started.Load() || a.observer != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_ = a.readNode(ctx) // the watch's copy is nearly as good
	if a.node.Load().Annotations[marks.AnnUninstalling] == "" {
		return
	}
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		_ = a.readNode(ctx) // if this fails, so does the patch
		node := a.node.Load()
		want := node.DeepCopy()
		a.listRetired(want, a.reconciler.Retired.LastList())
		return a.patchNode(ctx, node, want)
	})
	if err != nil {
		a.Log.Error("cannot list the retired volumes on the Node", "error", err)
	}
	a.reconciler.UnlockAll()
}

// restFactor keeps work that walks over all volumes, and that can wait, to a twentieth of a
// core, however many volumes ask for it.
const restFactor = 20

// signal folds any number of requests into one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
