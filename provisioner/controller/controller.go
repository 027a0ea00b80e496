// Package controller is diskwarden's controller, its one cluster-wide part. It
// looks after the local PVs of deleted Nodes, where no agent is left, and moves
// replicas that have opted in off broken disks. It works on API objects alone:
// it never sees a disk, and never orders a wipe.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
)

// actTimeout bounds the few requests that one PV takes.
const actTimeout = time.Minute

// Options is what the command line says.
type Options struct {
	// Classes are the StorageClasses whose claims and PVs may be deleted. The
	// finalizer is released in every class.
	Classes []string
	// Delay is how long a Node must stay gone before anything is done.
	Delay time.Duration
	// Interval is the time between looks at the PVs.
	Interval time.Duration
	Resync   time.Duration
	Workers  int
	// An empty ListenAddress serves nothing.
	ListenAddress, MetricsPath string
	// LeaderElect makes replicas take turns, by the Lease named here.
	LeaderElect               bool
	LeaseNamespace, LeaseName string
	API                       *rest.Config
	Log                       *slog.Logger
	AutoReplace               AutoReplace
	// Version goes into each DiskRecord.
	Version string
}

// AutoReplace says when a replica whose claim has opted in is moved unasked.
type AutoReplace struct {
	// Classes are the StorageClasses in which that may happen. With none it never does.
	Classes []string
	// After is how long its disk must have been Failed or Missing without a break.
	After time.Duration
	// MaxFailures is how many disks may fail together before the controller stands back.
	MaxFailures int
}

// controller finds candidates in its caches. It acts on one only after live reads
// confirm it.
type controller struct {
	Options
	client     kubernetes.Interface
	records    *diskrecord.Client
	mover      move.Mover
	metrics    *metrics
	recorder   record.EventRecorder
	nodes, pvs cache.SharedIndexInformer

	mu      sync.Mutex
	orphans map[types.UID]orphan
}

// Run returns nil once ctx ends, and an error if it loses its Lease.
func Run(ctx context.Context, o Options) error {
	if o.Delay < 0 || o.Interval <= 0 || o.Workers <= 0 {
		return errors.New("--stale-pv-discovery-interval and --worker-threads must be above zero, and --pvc-deletion-delay not below")
	}
	if a := o.AutoReplace; len(a.Classes) > 0 && (a.After < 0 || a.MaxFailures <= 0) {
		return errors.New("--auto-replace-max-failures must be above zero, and --auto-replace-after not below")
	}
	metrics := newMetrics()
	api := rest.CopyConfig(o.API)
	api.QPS, api.Burst = 50, 100
	api.Timeout = 75 * time.Second // a watch that never answers is then replaced
	api.Wrap(metrics.countRequests)
	client, err := kubernetes.NewForConfig(api)
	if err != nil {
		return fmt.Errorf("cannot make a Kubernetes client: %w", err)
	}
	records, err := diskrecord.NewClient(api)
	mover, moverErr := move.NewMover(client, api)
	if err = cmp.Or(err, moverErr); err != nil {
		return fmt.Errorf("cannot make a Kubernetes client: %w", err)
	}
	if o.ListenAddress != "" {
		stop, err := metrics.endpoints(o.MetricsPath).Serve(o.ListenAddress, o.Log)
		if err != nil {
			return err
		}
		defer stop()
	}
	c := &controller{Options: o, client: client, records: records, mover: mover, metrics: metrics}
	if !o.LeaderElect {
		return c.run(ctx)
	}
	return c.runAsLeader(ctx)
}

func (c *controller) run(ctx context.Context) error {
	events := record.NewBroadcaster()
	defer events.Shutdown()
	events.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: c.client.CoreV1().Events("")})
	c.recorder = events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "cleanup-controller"})

	if err := c.watch(ctx); err != nil || !cache.WaitForCacheSync(ctx.Done(), c.nodes.HasSynced, c.pvs.HasSynced) {
		return err
	}
	c.Log.Info("watching for deleted nodes", "classes", c.Classes, "delay", c.Delay.String())
	var loops sync.WaitGroup
	defer loops.Wait()
	if len(c.AutoReplace.Classes) > 0 {
		r := newReplacer(c)
		listener, err := c.pvs.AddEventHandler(r.failures)
		if err != nil || !cache.WaitForCacheSync(ctx.Done(), listener.HasSynced) {
			return err
		}
		c.Log.Info("watching for failed disks", "classes", c.AutoReplace.Classes, "after", c.AutoReplace.After.String())
		loops.Go(func() { wait.UntilWithContext(ctx, r.sweep, r.tick) })
	}
	loops.Go(func() { wait.Until(c.publishOwners, c.Interval, ctx.Done()) })
	wait.UntilWithContext(ctx, c.sweep, c.Interval)
	return nil
}

func claimOf(pv *corev1.PersistentVolume) *corev1.ObjectReference {
	ref := pv.Spec.ClaimRef
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
}

// unlessOutdated ignores an object that is gone or has changed. The next sweep looks again.
func unlessOutdated(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
