package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/pending"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
)

// ClaimDescription is the JSON and YAML output of Describe for a claim that is not Bound.
type ClaimDescription = pending.Description

// claimNamedBy reads pvc/NAME or pvc/NAMESPACE/NAME. It gives nil for a ref of another kind.
func (p *Plugin) claimNamedBy(ctx context.Context, s Subject) (*corev1.PersistentVolumeClaim, error) {
	kind, name, qualified := strings.Cut(s.Ref, "/")
	if !qualified || !slices.Contains([]string{"pvc", "persistentvolumeclaim", "persistentvolumeclaims"}, kind) {
		return nil, nil
	}
	if !strings.Contains(name, "/") {
		name = s.Namespace + "/" + name
	}
	named, ok := parseClaim(name)
	if !ok {
		return nil, fmt.Errorf("%q names no claim; give pvc/NAME with --namespace, or pvc/NAMESPACE/NAME", name)
	}
	claim, err := p.API.Claim(ctx, named.Namespace, named.Name)
	switch {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("there is no claim %s in the namespace %s; give --namespace, or look for a volume that it had with: %s",
			named.Name, named.Namespace, p.Shell.Plugin("list", "--claim="+named.Name))
	case err != nil:
		return nil, fmt.Errorf("cannot read the claim %s: %w", named, err)
	default:
		return claim, nil
	}
}

// describeClaim says why a claim has no volume.
func (p *Plugin) describeClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim, format Format) (err error) {
	facts := pending.Facts{Claim: claim}
	if facts.Stock, err = p.takeStock(ctx, Filter{}, keepUnbound); err != nil {
		return err
	}
	var gaps gaps
	if class := placement.ClassOf(claim); class != "" {
		found, err := p.API.Class(ctx, class)
		if facts.ClassMissing = apierrors.IsNotFound(err); err == nil {
			facts.Class = found
		} else if !facts.ClassMissing {
			gaps.note("the StorageClass, so the pod is not taken into account", err)
		}
	}
	pods, err := p.podsIn(ctx, map[string]bool{claim.Namespace: true})
	gaps.note("the pods", err)
	facts.Pods, facts.PodsKnown = pods[claim.Namespace], err == nil
	for _, name := range cmp.Or(facts.Consumer(), &placement.Pod{}).Claims {
		if name == claim.Name {
			continue
		}
		if pv, err := p.volumeOfClaim(ctx, claim.Namespace, name); err == nil || apierrors.IsNotFound(err) {
			facts.Others = append(facts.Others, pending.Other{Name: name, PV: pv})
		} else {
			gaps.note("the volume of the pod's claim "+name, err)
		}
	}
	d := pending.Explain(facts, p.Shell)
	events, err := p.API.EventsIn(ctx, claim.Namespace, claim.UID)
	gaps.note("the events", err)
	d.Events = lastEvents(events)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	d.Warnings = gaps
	return p.show(format, d, func() string { return render.Claim(d, time.Now()) })
}

// volumeOfClaim gives nil for a claim that has none.
func (p *Plugin) volumeOfClaim(ctx context.Context, namespace, name string) (*corev1.PersistentVolume, error) {
	claim, err := p.API.Claim(ctx, namespace, name)
	if err != nil || claim.Spec.VolumeName == "" {
		return nil, err
	}
	pv, err := p.API.PV(ctx, claim.Spec.VolumeName)
	if err != nil {
		return nil, err
	}
	return pv, nil
}
