package plugin

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

const eventsShown = 5

// Describe prints all that is known of one volume, and what to do next. What
// cannot be read beside the volume itself is a warning.
func (p *Plugin) Describe(ctx context.Context, ref string, format Format) error {
	if format != Text && format != JSON && format != YAML {
		return fmt.Errorf("--output %q is not known; use json or yaml", format)
	}
	t, err := p.Find(ctx, ref)
	if err != nil {
		return err
	}
	d := volume.NewDescription(t.Volume)
	lacks := func(what string, err error) {
		if err != nil {
			d.Warnings = append(d.Warnings, discovery.Printable(fmt.Sprintf("Cannot read %s: %v", what, err)))
		}
	}
	if t.NodeGone {
		d.Warnings = append(d.Warnings, "The Node "+t.Node+" is gone, so no agent keeps this up to date or acts on an approval.")
	} else if t.Stale != "" {
		d.Warnings = append(d.Warnings, "Health, state and status may be stale, as "+t.Stale+".")
	}
	onNode, err := p.Volumes(ctx, Filter{Node: t.Node})
	lacks("the node's other volumes", err)
	subject := t.Volume
	if slices.ContainsFunc(onNode, func(v Volume) bool { return v.Name == t.Name && v.UID != t.UID }) {
		subject.Name = "pv/" + t.Name // the bare name would be refused
	}
	d.Neighbours = slices.DeleteFunc(onNode, func(v Volume) bool { return v.UID == t.UID || !v.SharesDisk(t.Volume) })
	if t.Bound() {
		claim := t.PV.Spec.ClaimRef
		lacks("the claim's pods", p.API.EachPod(ctx, claim.Namespace, func(pod *corev1.Pod) {
			if user, ok := volume.PodUsing(pod, claim.Name); ok {
				d.Pods = append(d.Pods, user)
			}
		}))
	}
	events, err := p.API.Events(ctx, t.UID)
	lacks("the events", err)
	for _, event := range events[max(0, len(events)-eventsShown):] {
		d.Events = append(d.Events, volume.FromEvent(event))
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	d.Next = p.Shell.Next(subject)

	text := render.Description(d, time.Now())
	if format != Text {
		if text, err = encode(d, format); err != nil {
			return err
		}
	}
	return p.Console.write(p.Console.Out, text)
}
