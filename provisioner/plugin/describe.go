package plugin

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

const eventsShown = 5

// Subject is what describe is about.
type Subject struct {
	// Ref is a volume, as Find takes it, or pvc/NAME.
	Ref string
	// Namespace is the claim's.
	Namespace string
}

// gaps are warnings of what could not be read.
type gaps []string

func (g *gaps) note(what string, err error) {
	if err != nil {
		*g = append(*g, discovery.Printable(fmt.Sprintf("Cannot read %s: %v", what, err)))
	}
}

func lastEvents(all []*corev1.Event) (last []volume.Event) {
	for _, event := range all[max(0, len(all)-eventsShown):] {
		last = append(last, volume.FromEvent(event))
	}
	return last
}

// resolve gives the volume that s stands for, or else a claim that is not Bound.
func (p *Plugin) resolve(ctx context.Context, s Subject) (t Target, unbound *corev1.PersistentVolumeClaim, err error) {
	switch claim, claimErr := p.claimNamedBy(ctx, s); {
	case claimErr != nil:
		err = claimErr
	case claim == nil:
		t, err = p.Find(ctx, s.Ref)
	case claim.Status.Phase == corev1.ClaimBound:
		t, err = p.findPV(ctx, claim.Spec.VolumeName)
	default:
		unbound = claim
	}
	return t, unbound, err
}

// Describe prints all that is known of one volume, or why a claim has none, and what to
// do next. What cannot be read beside the volume or claim itself is a warning.
func (p *Plugin) Describe(ctx context.Context, s Subject, format Format) error {
	if err := format.checkPage(); err != nil {
		return err
	}
	switch t, unbound, err := p.resolve(ctx, s); {
	case err != nil:
		return err
	case unbound != nil:
		return p.describeClaim(ctx, unbound, format)
	default:
		return p.describeVolume(ctx, t, format)
	}
}

// DescribeForReturn prints what a vendor asks for before it takes a volume's disks back.
func (p *Plugin) DescribeForReturn(ctx context.Context, s Subject) error {
	switch t, unbound, err := p.resolve(ctx, s); {
	case err != nil:
		return err
	case unbound != nil:
		return fmt.Errorf("the claim %s has no volume, so there is no disk to return; leave --rma out to see why", unbound.Name)
	case len(t.Disks) == 0:
		return fmt.Errorf("no disk is known below %s, so there is none to return", t.Name)
	default:
		return p.Console.write(p.Console.Out, render.ForReturn(t.Volume))
	}
}

func (p *Plugin) describeVolume(ctx context.Context, t Target, format Format) error {
	d := volume.NewDescription(t.Volume)
	var gaps gaps
	if t.NodeGone {
		d.Warnings = append(d.Warnings, "The Node "+t.Node+" is gone, so no agent keeps this up to date or acts on an approval.")
	} else if t.Stale != "" {
		d.Warnings = append(d.Warnings, "Health, state and status may be stale, as "+t.Stale+".")
	}
	onNode, err := p.Volumes(ctx, Filter{Node: t.Node})
	gaps.note("the node's other volumes", err)
	subject := t.Volume
	if slices.ContainsFunc(onNode, func(v Volume) bool { return v.Name == t.Name && v.UID != t.UID }) {
		subject.Name = "pv/" + t.Name // the bare name would be refused
	}
	d.Neighbours = slices.DeleteFunc(onNode, func(v Volume) bool { return v.UID == t.UID || !v.SharesDisk(t.Volume) })
	if t.Bound() {
		claim := t.PV.Spec.ClaimRef
		gaps.note("the claim's pods", p.API.EachPod(ctx, claim.Namespace, func(pod *corev1.Pod) {
			if user := placement.PodOf(pod); user.Uses(claim.Name) {
				d.Pods = append(d.Pods, volume.FromPod(user))
			}
		}))
	}
	events, err := p.API.Events(ctx, t.UID)
	gaps.note("the events", err)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	d.Events, d.Warnings, d.Next = lastEvents(events), append(d.Warnings, gaps...), p.Shell.Next(subject)
	return p.show(format, d, func() string { return render.Description(d, time.Now()) })
}
