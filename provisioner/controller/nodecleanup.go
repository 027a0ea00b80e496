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
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
)

// The timing of Kubernetes' own controllers.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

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

// runAsLeader gives the Lease up only after the work has stopped.
func (c *controller) runAsLeader(ctx context.Context) error {
	host, _ := os.Hostname() // the UUID alone would do
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: c.LeaseNamespace, Name: c.LeaseName},
			Client:     c.client.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
		},
		LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { elected <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	election, resign := context.WithCancel(context.WithoutCancel(ctx))
	resigned := make(chan struct{})
	go func() {
		defer close(resigned)
		elector.Run(election)
	}()
	defer func() {
		resign()
		<-resigned
	}()

	select {
	case <-ctx.Done():
		return nil
	case term := <-elected:
		term, stop := context.WithCancel(term)
		defer stop()
		defer context.AfterFunc(ctx, stop)()
		if err = c.run(term); ctx.Err() != nil {
			return nil
		}
		return cmp.Or(err, fmt.Errorf("lost the Lease %s/%s; another replica carries on", c.LeaseNamespace, c.LeaseName))
	}
}
