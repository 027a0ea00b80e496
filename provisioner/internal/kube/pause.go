package kube

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// maxReason bounds what is quoted of a pause, as on each PV that waits for it.
const maxReason = 200

// Kind is a kind of object that can be paused.
type Kind string

// The kinds.
const (
	NodeKind  Kind = "Node"
	ClassKind Kind = "StorageClass"
)

// Pausable is one Node or StorageClass.
type Pausable struct {
	Kind Kind
	Name string
}

// Node names a Node.
func Node(name string) Pausable { return Pausable{NodeKind, name} }

// Class names a StorageClass.
func Class(name string) Pausable { return Pausable{ClassKind, name} }

func (o Pausable) String() string { return fmt.Sprintf("%s %s", o.Kind, o.Name) }

// Pause is what one object says. One that does not exist has no pause.
type Pause struct {
	Of  Pausable
	UID types.UID
	// Set says that it has the annotation, whose Reason may be empty.
	Set    bool
	Reason string
	// Missing says that there is no such object, and Err why it could not be read.
	Missing bool
	Err     error
}

// PauseOf looks at an object that a list or a watch has given.
func PauseOf(kind Kind, object metav1.Object) Pause {
	reason, set := object.GetAnnotations()[marks.AnnPause]
	return Pause{Of: Pausable{kind, object.GetName()}, UID: object.GetUID(), Set: set, Reason: reason}
}

// ReadPause reads an object live. A PV may name no class, so the name may be empty.
func ReadPause(ctx context.Context, client kubernetes.Interface, of Pausable) Pause {
	var object metav1.Object
	var err error
	switch {
	case of.Name == "":
		return Pause{Of: of, Missing: true}
	case of.Kind == NodeKind:
		object, err = client.CoreV1().Nodes().Get(ctx, of.Name, metav1.GetOptions{})
	default:
		object, err = client.StorageV1().StorageClasses().Get(ctx, of.Name, metav1.GetOptions{})
	}
	switch {
	case apierrors.IsNotFound(err):
		return Pause{Of: of, Missing: true}
	case err != nil:
		return Pause{Of: of, Err: err}
	default:
		return PauseOf(of.Kind, object)
	}
}

// Holds reports whether anything destructive has to wait. A failed read counts as a pause.
func (p Pause) Holds() bool { return p.Set || p.Err != nil }

// Why says what holds, or is "". It leaves out the text of an error, which may differ
// from try to try: each change of a status or an event would be a write.
func (p Pause) Why() string {
	switch reason := apierrors.ReasonForError(p.Err); {
	case p.Set:
		return fmt.Sprintf("the %s is paused (%s=%.*s)", p.Of, marks.AnnPause, maxReason, discovery.Printable(p.Reason))
	case p.Err == nil:
		return ""
	case reason == metav1.StatusReasonUnknown:
		return fmt.Sprintf("the %s cannot be read, so it counts as paused", p.Of)
	default:
		return fmt.Sprintf("the %s cannot be read (%s), so it counts as paused", p.Of, reason)
	}
}

// Objection is nil unless the pause holds. It has the cause of a failed read.
func (p Pause) Objection() error {
	switch {
	case p.Err != nil:
		return fmt.Errorf("the %s cannot be read, so it counts as paused: %w", p.Of, p.Err)
	case p.Set:
		return fmt.Errorf("the %s is paused (%.*s)", p.Of, maxReason, discovery.Printable(cmp.Or(p.Reason, "no reason given")))
	default:
		return nil
	}
}
