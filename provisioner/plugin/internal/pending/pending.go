// Package pending owns the answer to why a claim has no volume, and its public
// JSON form: docs/plugin.md. It makes no API calls.
package pending

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduler "k8s.io/component-helpers/storage/volume"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Description is the output of describe for a claim that is not Bound.
type Description struct {
	metav1.TypeMeta `json:",inline"`
	Claim           Claim        `json:"claim"`
	Pods            []volume.Pod `json:"pods,omitempty"`
	// Causes are the answer, in sentences.
	Causes []string `json:"causes"`
	// Misses has the most hopeful group first.
	Misses   []Group        `json:"misses,omitempty"`
	Events   []volume.Event `json:"events,omitempty"`
	Next     []volume.Step  `json:"next,omitempty"`
	Warnings []string       `json:"warnings,omitempty"`
}

// Claim is what a PVC asks for.
type Claim struct {
	Namespace string                            `json:"namespace"`
	Name      string                            `json:"name"`
	Phase     corev1.PersistentVolumeClaimPhase `json:"phase"`
	Class     string                            `json:"class"`
	Mode      corev1.PersistentVolumeMode       `json:"mode"`
	// Request is a Kubernetes quantity, as the claim has it.
	Request string `json:"request"`
}

// Facts are what was read about a claim.
type Facts struct {
	Claim *corev1.PersistentVolumeClaim
	// Class is nil if it does not exist, which ClassMissing then says, or cannot be read.
	Class        *storagev1.StorageClass
	ClassMissing bool
	// Pods are all of the namespace, if PodsKnown.
	Pods      []*placement.Pod
	PodsKnown bool
	// Others are the other claims of the claim's pod.
	Others []Other
	// Stock has the PV of each volume that is not Bound.
	Stock volume.Stock
}

// Other is another claim of the same pod. PV is nil while it has none.
type Other struct {
	Name string
	PV   *corev1.PersistentVolume
}

// Consumer is the pod for which the scheduler looks for a volume, or nil. One that waits comes first.
func (f Facts) Consumer() (consumer *placement.Pod) {
	for _, pod := range f.Pods {
		if pod.Finished || !pod.Uses(f.Claim.Name) {
			continue
		}
		if consumer == nil || consumer.Node != "" {
			consumer = pod
		}
	}
	return consumer
}

// waitsForPod reports whether it is the scheduler that binds the claim. One that names its volume needs none.
func (f Facts) waitsForPod() bool {
	if f.Class == nil || f.Class.VolumeBindingMode == nil {
		return false
	}
	return *f.Class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer && f.Claim.Spec.VolumeName == ""
}

func (f Facts) provisionedElsewhere() bool {
	return f.Class != nil && f.Class.Provisioner != scheduler.NotSupportedProvisioner
}

// Explain gives the causes, the near misses, and what to do.
func Explain(f Facts, shell volume.Shell) Description {
	claim := f.Claim
	e := explanation{Facts: f, shell: shell, pod: f.Consumer()}
	e.TypeMeta = metav1.TypeMeta{APIVersion: volume.APIVersion, Kind: "ClaimDescription"}
	e.Claim = Claim{
		Namespace: claim.Namespace, Name: claim.Name, Phase: claim.Status.Phase, Class: discovery.Printable(placement.ClassOf(claim)),
		Mode: placement.ModeOf(claim.Spec.VolumeMode), Request: claim.Spec.Resources.Requests.Storage().String(),
	}
	for _, pod := range f.Pods {
		if pod.Uses(claim.Name) {
			e.Pods = append(e.Pods, volume.FromPod(pod))
		}
	}
	switch {
	case claim.DeletionTimestamp != nil:
		e.because("The claim is being deleted, and goes once no pod uses it")
	case claim.Status.Phase == corev1.ClaimLost:
		e.because("The claim has lost its PV %s, and Kubernetes gives it no other", claim.Spec.VolumeName)
		e.advise("See what became of the volume", "records", "--pv", claim.Spec.VolumeName)
	default:
		e.Misses = e.misses()
		e.blamePod()
		e.blameVolumes()
	}
	return e.Description
}

// explanation is a Description in the making.
type explanation struct {
	Description
	Facts Facts
	shell volume.Shell
	pod   *placement.Pod
}

func (e *explanation) because(format string, args ...any) {
	e.Causes = append(e.Causes, discovery.Printable(fmt.Sprintf(format, args...))+".")
}

// advise takes a command of the plugin, or none.
func (e *explanation) advise(why string, command ...string) {
	step := volume.Step{Why: discovery.Printable(why)}
	if len(command) > 0 {
		step.Command = discovery.Printable(e.shell.Plugin(command...))
	}
	e.Next = append(e.Next, step)
}

// blamePod tells what keeps the scheduler from binding even a volume that fits.
func (e *explanation) blamePod() {
	switch {
	case !e.Facts.waitsForPod() || !e.Facts.PodsKnown:
	case e.pod == nil:
		e.because("No pod uses the claim, and its class binds only for a pod (WaitForFirstConsumer)")
		e.advise("Create the pod")
	case e.pod.Node != "":
		e.because("The pod %s sets nodeName, so it bypasses the scheduler, which alone binds claims of this class", e.pod.Name)
		e.advise("Give the pod a nodeSelector in place of nodeName")
	default:
		for _, other := range e.Facts.Others {
			if other.PV == nil {
				e.because("The pod's claim %s has no volume either, and one node must have a volume for each", other.Name)
				e.advise("Look at that claim", "describe", "pvc/"+other.Name, "--namespace="+e.Claim.Namespace)
			}
		}
	}
}

func (e *explanation) blameVolumes() {
	if len(e.Misses) == 0 {
		e.blameClass()
		return
	}
	best := e.Misses[0]
	switch best.Reason {
	case Fits:
		e.blameScheduler(best.Nearest[0])
	case Reading, Wiping:
		e.because("No volume fits yet, but %s will if it proves clean", best.Nearest[0].Name)
		e.advise("Wait for it, and see how far it has come", "describe", "pv/"+best.Nearest[0].Name)
	case Tainted, Released, Reserved:
		e.because("No volume that fits is on offer")
		e.advise("See what would free the nearest", "describe", "pv/"+best.Nearest[0].Name)
	case WrongNode:
		e.because("The volumes that would fit are on nodes where the pod cannot run")
		e.advise("Let the pod run on one of those nodes, or add a disk where it can")
	case TooSmall:
		e.because("The claim asks for %s, which is more than any free volume of its kind has", e.Claim.Request)
		e.advise("Make the claim anew with a smaller request, or add a larger disk")
	case Mismatch:
		e.because("No free volume is of the kind that the claim asks for")
		e.advise("Make the claim anew, to match the volumes")
	case Taken:
		e.because("Every volume that it could have is Bound to another claim")
		e.advise("Add a disk, or release a claim", "list", "--class="+e.Claim.Class)
	}
	e.adviseRescue()
}

func (e *explanation) blameScheduler(fit Miss) {
	switch {
	case len(e.Causes) > 0:
	case e.pod != nil && e.pod.Unschedulable != "" && e.Facts.waitsForPod():
		e.because("%s fits, but the scheduler says: %s", fit.Name, strings.TrimSuffix(e.pod.Unschedulable, "."))
		e.advise("Check what is not weighed here: the pod's CPU, memory, ports, pod affinity and topology spread")
	default:
		e.because("%s fits, and Kubernetes has yet to bind it", fit.Name)
		e.advise("If that lasts, check the pod's scheduling gates, the scheduler and the controller manager")
	}
}

// blameClass is for a claim that no volume is even meant for.
func (e *explanation) blameClass() {
	f, class := e.Facts, e.Claim.Class
	switch {
	case f.Claim.Spec.VolumeName != "":
		e.because("The claim asks for the PV %s by name, and diskwarden has none of that name", f.Claim.Spec.VolumeName)
		e.advise("See what there is", "list")
		return
	case class == "":
		e.because("The claim names no StorageClass")
	case f.ClassMissing:
		e.because("There is no StorageClass %s, and no PV of that class", class)
	case f.provisionedElsewhere():
		e.because("diskwarden has no PV of the class %s, whose volumes %s makes", class, f.Class.Provisioner)
	default:
		e.because("diskwarden has no PV of the class %s", class)
		e.advise("To see why a node's disks are not taken, run diskwarden scan in its agent's pod")
	}
	e.advise("See which classes have volumes", "summary")
}

// adviseRescue is for a claim that was made again, whose owner may want its data and not an empty volume.
func (e *explanation) adviseRescue() {
	for _, v := range e.Facts.Stock.Volumes {
		if owner := v.Owner(); owner != nil && owner.Released && e.isClaim(owner) && v.Rescuable() {
			e.advise("To get back the data of an earlier claim of this name", "rescue", v.Name)
		}
	}
}

func (e *explanation) isClaim(c *volume.Claim) bool {
	return c != nil && c.Namespace == e.Claim.Namespace && c.Name == e.Claim.Name
}
