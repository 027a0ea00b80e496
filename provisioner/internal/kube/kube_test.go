package kube

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func TestPauseThatCannotBeReadHolds(t *testing.T) {
	client := fake.NewClientset(
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "running"}},
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "paused", Annotations: map[string]string{marks.AnnPause: ""}}},
	)
	client.PrependReactor("get", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(corev1.Resource("nodes"), "n", errors.New("no role"))
	})
	for of, want := range map[Pausable]string{
		Class("running"): "", Class("gone"): "", Class(""): "",
		Class("paused"): "the StorageClass paused is paused",
		Node("n"):       "the Node n cannot be read (Forbidden)",
	} {
		pause, holds := ReadPause(t.Context(), client, of), want != ""
		if pause.Holds() != holds || (pause.Objection() != nil) != holds {
			t.Errorf("the %s holds: %t, with the objection %v", of, pause.Holds(), pause.Objection())
		}
		if why := pause.Why(); !strings.HasPrefix(why, want) || (why != "") != holds {
			t.Errorf("the %s says %q, want %q", of, why, want)
		}
	}
}

func TestPatchHoldsOnlyWhatIsSet(t *testing.T) {
	for want, patch := range map[string]Patch{
		`{"metadata":{"annotations":{"a":null,"b":""}}}`:                                         {Annotations: Values{"a": nil, "b": new("")}},
		`{"metadata":{"resourceVersion":"7"},"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`: {Version: "7", Policy: corev1.PersistentVolumeReclaimRetain},
		`{"metadata":{},"spec":{"taints":[]}}`:                                                   {Taints: &[]corev1.Taint{}},
	} {
		if got := string(patch.body()); got != want {
			t.Errorf("the patch is %s, want %s", got, want)
		}
	}
}
