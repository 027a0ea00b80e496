package volume

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

// APIVersion names the output format. Within it, fields are only ever added.
const APIVersion = "plugin.diskwarden.io/v1"

// List is the output of list.
type List struct {
	metav1.TypeMeta `json:",inline"`
	Items           []Volume `json:"items"`
}

// ListType heads a List.
var ListType = metav1.TypeMeta{APIVersion: APIVersion, Kind: "VolumeList"}

// Description is the output of describe.
type Description struct {
	metav1.TypeMeta `json:",inline"`
	Volume          Volume `json:"volume"`
	// Neighbours are the other volumes on its disks.
	Neighbours []Volume `json:"neighbours,omitempty"`
	Pods       []Pod    `json:"pods,omitempty"`
	Events     []Event  `json:"events,omitempty"`
	Next       []Step   `json:"next,omitempty"`
	// Warnings says what could not be read, or makes the rest doubtful.
	Warnings []string `json:"warnings,omitempty"`
}

// NewDescription starts the description of v.
func NewDescription(v Volume) Description {
	return Description{TypeMeta: metav1.TypeMeta{APIVersion: APIVersion, Kind: "VolumeDescription"}, Volume: v}
}

// Pod is a pod that uses the volume's claim.
type Pod struct {
	Name  string          `json:"name"`
	Phase corev1.PodPhase `json:"phase"`
	// Owner is its controller, as Kind/name.
	Owner string `json:"owner,omitempty"`
}

// FromPod describes a pod.
func FromPod(pod *placement.Pod) Pod {
	p := Pod{Name: pod.Name, Phase: text(pod.Phase)}
	if owner := pod.Owner; owner != nil && owner.Controller != nil && *owner.Controller {
		p.Owner = text(owner.Kind + "/" + owner.Name)
	}
	return p
}

// Event is a Kubernetes event about a PV or a claim.
type Event struct {
	At      time.Time `json:"at"`
	Type    string    `json:"type"`
	Reason  string    `json:"reason"`
	Count   int32     `json:"count"`
	Message string    `json:"message"`
}

// FromEvent reads an event of either events API.
func FromEvent(e *corev1.Event) Event {
	at := e.LastTimestamp.Time
	if at.IsZero() {
		at = e.CreationTimestamp.Time
	}
	return Event{At: at.UTC(), Type: text(e.Type), Reason: text(e.Reason), Count: max(e.Count, 1), Message: text(e.Message)}
}
