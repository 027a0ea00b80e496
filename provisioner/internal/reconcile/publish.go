package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// publish creates the volume's PV, under upstream's name unless another
// volume's PV has it.
func (s *step) publish(ctx context.Context, d decide.Decision) (err error) {
	began, class, node := s.Now(), s.seen.Class, s.node.Load()
	defer func() {
		if err != nil && !Outdated(err) {
			s.Metrics.PublishFailed(class.Name)
		}
	}()
	if node.Deleted {
		return fmt.Errorf("the Node %s does not exist; nothing is published until it registers again", node.Name)
	}
	storageClass, err := s.Cluster.GetClass(ctx, class.Name)
	if err != nil {
		return fmt.Errorf("cannot read the StorageClass %s; create it if it does not exist: %w", class.Name, err)
	}
	pv, err := s.newPV(storageClass, d)
	if err != nil {
		return err
	}
	for _, name := range []string{marks.Name(s.place.Name, node.Name, class.Name), marks.LongName(s.place.Name, node.Name, class.Name)} {
		pv.Name, d.Marks.Status = name, s.statusOfNew(d, name)
		marks.SetAnnotation(pv, marks.AnnStatus, d.Marks.Status)
		var created bool
		if created, d.Record, err = s.create(ctx, pv, d.Record); created {
			s.Metrics.Published(class.Name, class.VolumeMode, s.Now().Sub(began))
			s.Log.Info("volume published", "pv", name, "path", s.path, "identity", s.place.Volume.Identity.String(), "status", d.Marks.Status)
		}
		if !apierrors.IsAlreadyExists(err) {
			return err
		}
		_, known := s.PVs.Get(name)
		named, holder, getErr := s.read(ctx, name)
		if getErr != nil || named == nil {
			return errors.Join(err, getErr)
		}
		// It may be this very volume's: look again before taking another name.
		mayBeOwn := holder.PV != nil && (!known || marks.PathOf(holder.PV) == s.path)
		if mayBeOwn || len(s.Foreign.At(s.view, s.path, s.identity)) > 0 {
			s.Enqueue(s.path)
			return nil
		}
	}
	return err
}

// create writes the ledger ahead of the PV. It gives back the record as it
// stands if the PV certainly was not made.
func (s *step) create(ctx context.Context, pv *corev1.PersistentVolume, record ledger.Record) (bool, ledger.Record, error) {
	record.PV = ledger.Link{Name: pv.Name, Path: string(s.path), Stage: ledger.Creating}
	record, err := s.reserve(record)
	if err != nil {
		return false, record, err
	}
	s.attempts.set(s.path, attempt{at: s.Now(), record: record})
	var created *corev1.PersistentVolume
	if _, err = s.PVs.Ask(pv.Name, func() (_ *corev1.PersistentVolume, err error) {
		created, err = s.Cluster.CreatePV(ctx, pv)
		return created, err
	}); err != nil {
		// After an earlier try of unknown outcome, the PV may yet come.
		if before := s.seen.Record; refused(err) && before.PV.Stage != ledger.Creating {
			undone := record
			undone.PV = ledger.Link{}
			if undone, putErr := s.Ledger.Put(undone); putErr == nil {
				record = undone
			}
		}
		return false, record, fmt.Errorf("cannot create the PV %s: %w", pv.Name, err)
	}
	s.attempts.forget(s.path)
	s.Foreign.Spend(s.path)
	s.spendDoor(s.path)
	s.notes.edit(created.UID, func(n *notes) { n.sampled, n.reverts.wrote = true, marksOf(pv) })
	record = record.Published(created)
	_, err = s.Ledger.Put(record)
	return true, record, err
}

// reserve claims the volume's bytes for the PV to come. What is offered here
// is no longer clean as part of any other volume.
func (s *step) reserve(record ledger.Record) (ledger.Record, error) {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	now := s.seen
	now.Neighbours = s.neighbours()
	if decide.Outranked(now) || !s.View().Places[s.path].Same(s.place) {
		return record, ledger.ErrChanged
	}
	if err := s.awaitLayout(record); err != nil {
		return record, err
	}
	if err := s.noteOn(s.sharingBytes(record), usage.UsedByHost); err != nil {
		return record, err
	}
	return s.Ledger.Put(record)
}

// refused tells an error after which the PV certainly does not exist from one,
// such as a timeout, after which it may.
func refused(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		return status.Status().Code/100 == 4 && status.Status().Code != 408
	}
	var network *net.OpError
	return errors.As(err, &network) && network.Op == "dial"
}

func (s *step) newPV(storageClass *storagev1.StorageClass, d decide.Decision) (*corev1.PersistentVolume, error) {
	cfg, class, node := s.view.Config, s.seen.Class, s.node.Load()
	policy := PolicyOf(storageClass)
	if !slices.Contains([]corev1.PersistentVolumeReclaimPolicy{corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain}, policy) {
		return nil, fmt.Errorf("the StorageClass %s has reclaimPolicy %s; use Delete or Retain", class.Name, policy)
	}
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		Capacity:               corev1.ResourceList{corev1.ResourceStorage: *marks.Capacity(s.place.Volume.Size)},
		PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: filepath.Join(string(s.path), string(d.Door))}},
		AccessModes:            []corev1.PersistentVolumeAccessMode{class.AccessMode},
		StorageClassName:       class.Name,
		MountOptions:           storageClass.MountOptions,
		VolumeMode:             &class.VolumeMode,
		NodeAffinity:           marks.Affinity(node.Hostname(), class.Selector),
	}}
	if class.FSType != "" {
		pv.Spec.Local.FSType = &class.FSType
	}
	pv.Labels = map[string]string{}
	for _, key := range cfg.NodeLabelsForPV {
		if value, ok := node.Labels[key]; ok {
			pv.Labels[key] = value
		}
	}
	maps.Copy(pv.Labels, cfg.LabelsFor(class))
	pv.Annotations = map[string]string{}
	if cfg.UseAlphaAPI {
		marks.SetJSON(pv, marks.AnnAlphaAffinity, pv.Spec.NodeAffinity)
	}
	if cfg.SetPVOwnerRef {
		pv.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	}
	d.Record.PassTo(pv)
	marks.FollowClass(pv, policy)
	s.decorate(pv, d)
	return pv, nil
}

// PolicyOf is the reclaim policy of a StorageClass.
func PolicyOf(class *storagev1.StorageClass) corev1.PersistentVolumeReclaimPolicy {
	if class.ReclaimPolicy == nil {
		return corev1.PersistentVolumeReclaimDelete
	}
	return *class.ReclaimPolicy
}

// Owner is the provisioner's name on this node.
func (n *Node) Owner(nameOnly bool) string {
	if nameOnly {
		return marks.Owner(n.Name, "")
	}
	return marks.Owner(n.Name, n.UID)
}
