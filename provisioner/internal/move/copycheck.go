package move

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/component-helpers/storage/volume"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

// kubeletFSType is what kubelet formats a device with if its PV names nothing.
const kubeletFSType = "ext4"

// Copies reports whether the replica takes its data along.
func (p *Plan) Copies() bool { return p.order.Copy }

// Mounted reports whether pv is a mounted volume, which is copied file by file.
func Mounted(pv *corev1.PersistentVolume) bool {
	return marks.JSON[discovery.Identity](pv, marks.AnnIdentity).IsFilesystem()
}

// Bytes is the size of the volume, which its capacity may round down.
func Bytes(pv *corev1.PersistentVolume) int64 {
	if size, err := strconv.ParseInt(pv.Annotations[marks.AnnSize], 10, 64); err == nil {
		return size
	}
	return pv.Spec.Capacity.Storage().Value()
}

func encrypted(pv *corev1.PersistentVolume) bool {
	l := marks.JSON[*layout.Layout](pv, marks.AnnLayout)
	return l != nil && l.Encrypt
}

// fsTypeOf is the filesystem that kubelet expects on a device, or "" for any other volume.
func fsTypeOf(pv *corev1.PersistentVolume) string {
	block := pv.Spec.VolumeMode != nil && *pv.Spec.VolumeMode == corev1.PersistentVolumeBlock
	if block || Mounted(pv) {
		return ""
	}
	return cmp.Or(*cmp.Or(pv.Spec.Local.FSType, new("")), kubeletFSType)
}

func kindOfVolume(pv *corev1.PersistentVolume) string {
	if Mounted(pv) {
		return "a mounted volume"
	}
	return "a device"
}

// cannotTake says why a free volume cannot take the data of v, or "".
func cannotTake(spare *corev1.PersistentVolume, v Volume) string {
	source, claim := v.PV, nextClaim(workload{}, v)
	smallerDevice := !Mounted(source) && Bytes(spare) < Bytes(source)
	switch {
	case spare.Spec.StorageClassName != source.Spec.StorageClassName:
		return fmt.Sprintf("%s is of another class than %s", spare.Name, source.Name)
	case placement.BestMatch(claim, []*corev1.PersistentVolume{spare}, nil) == nil:
		return fmt.Sprintf("%s does not fit the claim %s as it is now", spare.Name, v.ClaimName)
	case Mounted(spare) != Mounted(source):
		return fmt.Sprintf("%s is %s, and %s is %s", spare.Name, kindOfVolume(spare), source.Name, kindOfVolume(source))
	case smallerDevice:
		return fmt.Sprintf("%s has %d bytes, and a copy of the device %s needs %d", spare.Name, Bytes(spare), source.Name, Bytes(source))
	case fsTypeOf(spare) != fsTypeOf(source):
		return fmt.Sprintf("%s has the fsType %s, and %s has %s", spare.Name, fsTypeOf(spare), source.Name, fsTypeOf(source))
	case encrypted(source) && !encrypted(spare):
		return fmt.Sprintf("%s is not encrypted, and %s is", spare.Name, source.Name)
	default:
		return ""
	}
}

// checkCopy stands in for the rest of a plain move's checks.
func (c *cluster) checkCopy(p *Plan, workloads []workload, spares *spares) {
	p.Begun = false
	for _, v := range p.Volumes {
		if why := c.whyNotCopied(p, v); why != "" {
			p.veto("%s cannot be copied, as %s", v.PV.Name, why)
		}
	}
	if len(p.Vetoes) > 0 {
		return
	}
	c.checkComeback(p, workloads)
	spares.find(p, workloads)
}

func (c *cluster) whyNotCopied(p *Plan, v Volume) string {
	const plainWay = "; replace without --copy moves the replica, and leaves the data behind"
	needs, mark := marks.Attention(v.PV.Labels[marks.LabelAttention]), MarkOf(v.PV)
	switch {
	case v.deleted():
		return "its claim is deleted already; rescue gives the data back to a claim of that name"
	case slices.ContainsFunc(p.holders, func(pod *placement.Pod) bool { return pod.Ephemeral[v.ClaimName] != nil }):
		return "its claim is ephemeral, and goes with its pod" + plainWay
	case mark != nil && (AtWork(*mark) || mark.HandOff):
		return "a move off it is under way; finish that move, or give it up"
	case marks.HealthOf(v.PV) == marks.Missing:
		return "its disk is Missing" + plainWay
	case slices.Contains([]marks.Attention{marks.NeedsPath, marks.NeedsKey, marks.NeedsRelinkApproval}, needs):
		return fmt.Sprintf("its agent cannot open it (%s)%s", v.PV.Annotations[marks.AnnStatus], plainWay)
	}
	if why := c.silence(v.PV); why != "" {
		return why + plainWay
	}
	return ""
}

// checkComeback objects where a pod would not come back, or might do so on an empty volume.
func (c *cluster) checkComeback(p *Plan, workloads []workload) {
	w := workloads[0]
	running := slices.DeleteFunc(slices.Clone(p.holders), finished)
	for _, pod := range running {
		if pod.Name == w.Pod && w.unwanted != "" {
			p.object(Owner, pod.Name, "nothing would make the pod %s again, as %s", pod.Name, w.unwanted)
		} else if pod.Owner == nil {
			p.object(Owner, pod.Name, "nothing would make the pod %s again, as it has no controller", pod.Name)
		}
	}
	if len(running) == 0 && !inStatefulSet(p.Replica) {
		p.Replica = Replica{} // no pod is due
	}
	if len(p.Application.Siblings) > 0 {
		p.checkPrimary(c.operatorOf(p.Namespace, w.lineage), w)
	}
	for i, v := range p.Volumes {
		if next := nextClaim(workloads[i], v); !drawsClaim(v.PV, next) && workloads[i].templated {
			p.object(Owner, v.ClaimName, "the template of %s no longer fits %s, so if the copy fails, its owner may give that name an empty volume", v.ClaimName, v.PV.Name)
		}
	}
}

// drawsClaim reports whether the binder would give a new claim the PV that is reserved for its name.
func drawsClaim(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	largeEnough := pv.Spec.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) >= 0
	return largeEnough && volume.CheckAccessModes(claim, pv) && !volume.CheckVolumeModeMismatches(&claim.Spec, &pv.Spec)
}

// rehearseCopy tries the writes that a plain move does not make. Above all, no claim is
// deleted by someone who may not make it again.
func (c *cluster) rehearseCopy(p *Plan) error {
	mark := p.copyMark()
	for i, v := range p.Volumes {
		if err := c.write(c.ctx, v.PV.Name, dryRun, func(*corev1.PersistentVolume) *kube.Patch { return marking(mark) }); err != nil {
			return err
		}
		if _, err := c.hold(c.ctx, v.Claim, dryRun); err != nil {
			return err
		}
		// The old claim still has the name, and its share of a quota.
		err := c.createClaim(c.ctx, mark.Copy.Parts[i].Manifest, v.Spare.Name, dryRun)
		if err != nil && !apierrors.IsAlreadyExists(err) && !overQuota(err) {
			return err
		}
	}
	return nil
}

// whyNotStop checks again what may have changed during the first pass, which can take hours.
func (s *copyStep) whyNotStop() string {
	agreed := &Plan{}
	for _, w := range s.record.Waived {
		agreed.Objections = append(agreed.Objections, Objection{Check: Siblings, about: w.About, grave: w.Grave})
	}
	p := &Plan{Namespace: s.mark.Namespace, Replica: s.mark.Replica, holders: s.pods(), order: Order{By: s.mark.By, Copy: true, Allow: []Check{Siblings}, agreed: agreed}}
	for _, v := range s.volumes {
		p.Volumes = append(p.Volumes, Volume{PV: v.source, ClaimName: v.Manifest.Name, Claim: v.claim})
		if why := cmp.Or(s.silence(v.source), s.silence(v.spare)); why != "" {
			p.veto("%s", why)
		}
	}
	s.checkApplication(p, s.workloadOf(p.Namespace, p.Volumes[0].ClaimName), nil)
	s.checkPodsCanEnd(p)
	if s.Permit != nil {
		if err := s.Permit(); err != nil {
			p.veto("%v", err)
		}
	}
	if refusal := p.Refusal(); refusal != nil {
		return refusal.Error()
	}
	return ""
}
