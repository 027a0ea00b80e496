package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/diskwarden/diskwarden/provisioner/internal/agentstatus"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// keeper gives what a command needs of a PV beside its Volume, or nil. It gives a copy,
// since a pointer to an item would keep its whole page in memory.
type keeper func(*corev1.PersistentVolume) *corev1.PersistentVolume

func keepNone(*corev1.PersistentVolume) *corev1.PersistentVolume { return nil }

func keepForWriting(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	kept := *pv
	kept.ManagedFields = nil
	return &kept
}

// keepUnbound keeps what the scheduler reads, of the PVs that no claim has now.
func keepUnbound(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	if marks.BindingOf(pv) == marks.Bound {
		return nil
	}
	kept := keepForWriting(pv)
	kept.Annotations = nil
	return kept
}

// Volumes gives the volumes that match, retired ones too, by node and path.
func (p *Plugin) Volumes(ctx context.Context, f Filter) ([]Volume, error) {
	stock, err := p.takeStock(ctx, f, keepNone)
	return stock.Volumes, err
}

// Matching is Volumes, with the PV of each.
func (p *Plugin) Matching(ctx context.Context, f Filter) ([]Target, error) {
	stock, err := p.takeStock(ctx, f, keepForWriting)
	targets := make([]Target, len(stock.Volumes))
	for i, v := range stock.Volumes {
		targets[i].Volume = v
		if v.Retired == nil {
			targets[i].PV = stock.PVs[v.Name]
		}
	}
	return targets, err
}

func (p *Plugin) takeStock(ctx context.Context, f Filter, keep keeper) (volume.Stock, error) {
	selector, err := f.selector()
	if err = cmp.Or(err, f.checkClaim()); err != nil {
		return volume.Stock{}, err
	}
	stock := volume.Stock{PVs: map[string]*corev1.PersistentVolume{}, Nodes: map[string]*corev1.Node{}}
	var found, retired []*Volume
	var roll agentstatus.Roll
	var reads errgroup.Group
	reads.Go(func() error {
		return p.API.EachPV(ctx, selector, func(pv *corev1.PersistentVolume) {
			if !f.takesClass(pv.Spec.StorageClassName) || marks.NodeOf(pv) == "" {
				return
			}
			found = append(found, new(newTarget(pv).Volume))
			if kept := keep(pv); kept != nil {
				stock.PVs[pv.Name] = kept
			}
		})
	})
	reads.Go(func() error {
		roll = p.callRoll(ctx, f.Node)
		return nil
	})
	nodesErr := p.eachNode(ctx, f.Node, func(node *corev1.Node) {
		stock.Nodes[node.Name] = placement.TrimNode(node)
		for _, entry := range marks.RetiredOn(node) {
			if v := volume.FromRetired(node.Name, entry); f.takesClass(v.Class) && selector.Matches(v.RetiredLabels()) {
				retired = append(retired, &v)
			}
		}
	})
	if err := reads.Wait(); err != nil {
		return volume.Stock{}, fmt.Errorf("cannot list the PVs: %w", err)
	}
	if kube.Denied(nodesErr) {
		p.Console.Warn("retired volumes are left out, and no Node is taken into account: " + nodesErr.Error())
		stock.Nodes = nil
	} else if nodesErr != nil {
		return volume.Stock{}, fmt.Errorf("cannot read the retired volumes from the Nodes: %w", nodesErr)
	}
	for _, v := range found {
		state := agentstatus.NodeUp
		if stock.Nodes != nil {
			state = agentstatus.StateOf(stock.Node(v.Node))
		}
		weigh(v, roll, state)
	}
	found = slices.DeleteFunc(append(found, retired...), func(v *Volume) bool { return !f.takes(v) })
	slices.SortStableFunc(found, func(a, b *Volume) int {
		return cmp.Or(strings.Compare(a.Node, b.Node), strings.Compare(a.Path, b.Path))
	})
	stock.Volumes = values(found)
	return stock, nil
}

// values ends a gathering of large items, which are cheaper to append and to sort as pointers.
func values[T any](pointers []*T) []T {
	items := make([]T, len(pointers))
	for i, item := range pointers {
		items[i] = *item
	}
	return items
}

// retiredOn gives the retired volumes of one node, or with "" of all.
func (p *Plugin) retiredOn(ctx context.Context, name string) (retired []Volume, err error) {
	err = p.eachNode(ctx, name, func(node *corev1.Node) { retired = append(retired, retiredIn(node)...) })
	return retired, err
}

// eachNode visits one Node, or with "" all.
func (p *Plugin) eachNode(ctx context.Context, name string, visit func(*corev1.Node)) error {
	if name == "" {
		return p.API.EachNode(ctx, visit)
	}
	node, err := p.API.Node(ctx, name)
	if err == nil {
		visit(node)
	} else if !apierrors.IsNotFound(err) { // its PVs may outlive it
		return err
	}
	return nil
}

func retiredIn(node *corev1.Node) (retired []Volume) {
	for _, entry := range marks.RetiredOn(node) {
		retired = append(retired, volume.FromRetired(node.Name, entry))
	}
	volume.ShareVitals(retired)
	return retired
}
