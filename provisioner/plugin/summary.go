package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/fleet"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
)

// fewNamespaces is how many are listed one by one, before one list of all is the cheaper way.
const fewNamespaces = 20

// FleetSummary is the JSON and YAML output of Summary.
type FleetSummary = fleet.Summary

// Summary prints the capacity, the claims that strand some or have no spare, the failures by
// model and firmware, and the disks that wear out or are slow. An empty node or class means all.
func (p *Plugin) Summary(ctx context.Context, node, class string, format Format) error {
	if err := format.checkPage(); err != nil {
		return err
	}
	facts := fleet.Facts{Class: class}
	var reading errgroup.Group
	reading.Go(func() error {
		return p.records.Each(ctx, node, func(r diskrecord.DiskRecord) {
			if (Filter{Class: class}).takesClass(r.Spec.Volume.Class) {
				facts.Departures = append(facts.Departures, fleet.DepartureOf(r.Spec))
			}
		})
	})
	err := p.readFleet(ctx, node, &facts)
	switch recordsErr := reading.Wait(); {
	case err != nil:
		return err
	case errors.Is(recordsErr, diskrecord.ErrUnavailable):
		p.Console.Warn("disks that have left their node are not counted: " + recordsErr.Error())
	case recordsErr != nil:
		return fmt.Errorf("cannot list the DiskRecords: %w", recordsErr)
	}
	now := time.Now()
	summary := fleet.Summarise(facts, now)
	return p.show(format, summary, func() string { return render.Fleet(summary, now) })
}

// readFleet takes every class, since a pod's claim of another one ties it to its node.
func (p *Plugin) readFleet(ctx context.Context, node string, facts *fleet.Facts) (err error) {
	if facts.Offers, err = p.takeStock(ctx, Filter{Node: node}, keepUnbound); err != nil {
		return err
	}
	facts.Volumes = facts.Offers.Volumes
	namespaces := map[string]bool{}
	for _, v := range facts.Volumes {
		if v.Bound() {
			namespaces[v.Claim.Namespace] = true
		}
	}
	if node != "" && len(namespaces) > 0 {
		// A spare may be on any node.
		if facts.Offers, err = p.takeStock(ctx, Filter{Selector: marks.LabelState + "=" + string(marks.StateOffered)}, keepUnbound); err != nil {
			return err
		}
	}
	if facts.Tenants.Claims, err = p.claimsIn(ctx, namespaces); kube.Denied(err) {
		p.Console.Warn("stranded capacity and spares are not judged for claims that cannot be read: " + err.Error())
	} else if err != nil {
		return fmt.Errorf("cannot list the claims: %w", err)
	}
	if facts.Tenants.Pods, err = p.podsIn(ctx, namespaces); kube.Denied(err) {
		p.Console.Warn("spares are judged without knowing where pods may run: " + err.Error())
	} else if err != nil {
		return fmt.Errorf("cannot list the pods: %w", err)
	}
	return nil
}

func (p *Plugin) claimsIn(ctx context.Context, namespaces map[string]bool) (map[types.NamespacedName]*corev1.PersistentVolumeClaimSpec, error) {
	claims := map[types.NamespacedName]*corev1.PersistentVolumeClaimSpec{}
	return claims, eachIn(ctx, namespaces, p.API.EachClaim, func(claim *corev1.PersistentVolumeClaim) {
		wants := claim.Spec
		wants.VolumeName, wants.StorageClassName = "", new(placement.ClassOf(claim))
		claims[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = &wants
	})
}

func (p *Plugin) podsIn(ctx context.Context, namespaces map[string]bool) (map[string][]*placement.Pod, error) {
	var roster placement.Roster
	err := eachIn(ctx, namespaces, p.API.EachPod, roster.Add)
	pods := map[string][]*placement.Pod{}
	for _, pod := range roster.Pods {
		pods[pod.Namespace] = append(pods[pod.Namespace], pod)
	}
	return pods, err
}

// eachIn visits the objects of some namespaces, and goes on past one that is forbidden.
func eachIn[O metav1.Object](ctx context.Context, namespaces map[string]bool, each func(context.Context, string, func(O)) error, visit func(O)) (denial error) {
	if len(namespaces) > fewNamespaces {
		return each(ctx, metav1.NamespaceAll, func(object O) {
			if namespaces[object.GetNamespace()] {
				visit(object)
			}
		})
	}
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		if err := each(ctx, namespace, visit); kube.Denied(err) {
			denial = err
		} else if err != nil {
			return err
		}
	}
	return denial
}
