// Package uninstall takes diskwarden out of a cluster, so that no PV is stranded
// and the next provisioner is handed no bad or dirty disk. It works on API
// objects alone. Every step can be repeated, and is safe to interrupt.
package uninstall

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Options is what the command line says.
type Options struct {
	// DryRun sends every write as a server-side dry run.
	DryRun bool
	// Lift names the reasons for a taint that are not to stay.
	Lift []string
	// Force goes on even if agent pods do not stop, and releases PVs that
	// were deleted while Bound.
	Force bool
	// Timeout bounds the wait for the agents to stop.
	Timeout time.Duration
	API     *rest.Config
	// Out gets a line for each change.
	Out io.Writer
}

type uninstaller struct {
	Options
	client kubernetes.Interface
	lift   marks.Taints
	dryRun []string
}

var reasons = marks.AllTaints()

// Run returns an error unless the cluster is ready for another provisioner.
func Run(ctx context.Context, o Options) (err error) {
	u := &uninstaller{Options: o}
	for _, reason := range o.Lift {
		if !reasons.Has(marks.Taint(reason)) {
			return fmt.Errorf("%q is not a taint; use any of %s", reason, reasons)
		}
		u.lift = append(u.lift, marks.Taint(reason))
	}
	api := rest.CopyConfig(o.API)
	api.QPS, api.Burst = 100, 200
	if u.client, err = kubernetes.NewForConfig(api); err != nil {
		return fmt.Errorf("cannot make a Kubernetes client: %w", err)
	}
	if o.DryRun {
		u.dryRun = []string{metav1.DryRunAll}
		u.say("A dry run: none of this is done.")
	}
	if err := u.checkNoCopy(ctx); err != nil {
		return fmt.Errorf("no agent was stopped, and no PV changed: %w", err)
	}
	if err := u.eachNode(ctx, u.tellAgent); err != nil {
		return fmt.Errorf("no agent was stopped, and no PV changed: %w", err)
	}
	if err := u.stopAgents(ctx); err != nil {
		return err
	}
	err = errors.Join(u.handOverVolumes(ctx), u.eachNode(ctx, u.handOverNode))
	if err == nil && !o.DryRun {
		err = u.confirm(ctx)
	}
	if err != nil {
		return fmt.Errorf("not finished; mend this and run it again:\n%w", err)
	}
	if !o.DryRun {
		u.say("Done. Now roll the release back, or remove it.")
	}
	return nil
}

func (u *uninstaller) say(format string, args ...any) {
	_, _ = fmt.Fprintf(u.Out, format+"\n", args...) // a closed pipe must not stop it half-way
}

// exactly deletes only the version of the object that was read.
func (u *uninstaller) exactly(object metav1.Object, propagation metav1.DeletionPropagation) metav1.DeleteOptions {
	return metav1.DeleteOptions{
		DryRun: u.dryRun, PropagationPolicy: &propagation,
		Preconditions: &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())},
	}
}

func held(object metav1.Object) bool {
	return slices.Contains(object.GetFinalizers(), marks.Finalizer)
}
