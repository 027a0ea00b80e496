package uninstall

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// lapsed are the annotations that an agent which returns must not find: it has
// to look for the PVs made meanwhile, and an order must not fire months later.
var lapsed = []string{marks.AnnSearched, marks.AnnUnretire, marks.AnnErase, marks.AnnUninstalling}

func (u *uninstaller) eachNode(ctx context.Context, do func(context.Context, *corev1.Node) error) error {
	var errs []error
	err := kube.Each(ctx, u.client.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) {
		if err := do(ctx, node); err != nil {
			errs = append(errs, fmt.Errorf("node %s: %w", node.Name, err))
		}
	})
	if err != nil {
		errs = append(errs, fmt.Errorf("cannot list the Nodes: %w", err))
	}
	return errors.Join(errs...)
}

// handOverNode leaves the list of retired volumes, for diskwarden's return.
func (u *uninstaller) handOverNode(ctx context.Context, node *corev1.Node) error {
	var errs []error
	retired := marks.RetiredOn(node)
	if len(retired) == 0 && node.Annotations[marks.AnnRetired] != "" {
		errs = append(errs, fmt.Errorf("its annotation %s is damaged, so its retired disks would be offered; pull them and remove it", marks.AnnRetired))
	}
	for _, entry := range retired {
		if !u.lift.Has(marks.RetiredDisk) {
			errs = append(errs, retry.RetryOnConflict(retry.DefaultBackoff, func() error { return u.guardRetired(ctx, node, entry) }))
		}
	}
	for _, key := range lapsed {
		if _, set := node.Annotations[key]; !set {
			continue
		}
		err := u.annotate(ctx, node, key, nil)
		errs = append(errs, err)
		if err == nil && key != marks.AnnUninstalling {
			u.say("node %s: %s removed", node.Name, key)
		}
	}
	return errors.Join(errs...)
}

// tellAgent has the node's agent, as it stops, make the directories below its mounts writable again.
func (u *uninstaller) tellAgent(ctx context.Context, node *corev1.Node) error {
	if _, hasAgent := node.Annotations[marks.AnnSearched]; !hasAgent {
		return nil
	}
	return u.annotate(ctx, node, marks.AnnUninstalling, new("true"))
}

func (u *uninstaller) annotate(ctx context.Context, node *corev1.Node, key string, value *string) error {
	patch := kube.Patch{Annotations: kube.Values{key: value}}
	_, err := kube.Apply(ctx, u.client.CoreV1().Nodes(), node.Name, patch, metav1.PatchOptions{DryRun: u.dryRun})
	return err
}

// guardRetired gives a retired volume a tainted PV, since another provisioner
// offers whatever has none.
func (u *uninstaller) guardRetired(ctx context.Context, node *corev1.Node, entry marks.Retired) error {
	pvs := u.client.CoreV1().PersistentVolumes()
	pv, err := pvs.Get(ctx, entry.PV, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		if pv, err = u.retiredPV(ctx, node, entry); err == nil {
			_, err = pvs.Create(ctx, pv, metav1.CreateOptions{DryRun: u.dryRun})
		}
	case err != nil, marks.TaintsOf(pv).Has(marks.RetiredDisk):
		return err
	case pv.Labels[marks.LabelNode] != "":
		// Another disk has the path by now, so the retired one cannot be found by it.
		return nil
	case !marks.BelongsTo(pv, node.Name, node.Labels[corev1.LabelHostname]) || marks.BindingOf(pv) != marks.Unbound:
		return fmt.Errorf("the retired volume at %s cannot be guarded, as the PV %s is in use; release and delete it, or use --lift-taints=%s", entry.Path, pv.Name, marks.RetiredDisk)
	default: // The next provisioner was started too early.
		standGuard(pv, marks.Taints{marks.RetiredDisk})
		err = u.update(ctx, pv)
	}
	if err != nil {
		return fmt.Errorf("cannot guard the retired volume at %s: %w", entry.Path, err)
	}
	u.say("pv %s: stands for the retired volume at %s on %s, tainted %s", entry.PV, entry.Path, node.Name, marks.RetiredDisk)
	return nil
}

// retiredPV is pinned to the Node alone, even for a shared disk: the entry is
// the node's own word, and must not reach the disks of another.
func (u *uninstaller) retiredPV(ctx context.Context, node *corev1.Node, entry marks.Retired) (*corev1.PersistentVolume, error) {
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name:        entry.PV,
			Labels:      entry.Labels,
			Annotations: map[string]string{marks.AnnProvisionedBy: entry.Owner, marks.AnnNodeName: node.Name},
		},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: entry.Capacity},
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: entry.Path, FSType: entry.FSType}},
			AccessModes:            entry.AccessModes,
			StorageClassName:       entry.Class,
			VolumeMode:             &entry.Mode,
			NodeAffinity:           marks.Affinity(cmp.Or(node.Labels[corev1.LabelHostname], node.Name), nil),
		},
	}
	if len(entry.AccessModes) == 0 {
		pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	}
	marks.SetLabel(pv, marks.LabelNode, marks.NodeLabel(node.Name))
	marks.SetJSON(pv, marks.AnnIdentity, entry.Identity)
	marks.SetJSON(pv, marks.AnnDisks, entry.Disks)
	standGuard(pv, marks.Taints{marks.RetiredDisk})
	// This very PV is offered if the disk is ever taken back.
	class, err := u.client.StorageV1().StorageClasses().Get(ctx, entry.Class, metav1.GetOptions{})
	if err == nil && class.ReclaimPolicy != nil {
		pv.Spec.PersistentVolumeReclaimPolicy, pv.Spec.MountOptions = *class.ReclaimPolicy, class.MountOptions
	}
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return pv, err
}
