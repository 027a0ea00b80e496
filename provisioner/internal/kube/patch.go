package kube

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// Values are labels or annotations to set. A nil one is removed.
type Values map[string]*string

// Patch is a merge patch. What it leaves zero stays as it is.
type Patch struct {
	// Version, if set, makes the write fail with a conflict on any other resourceVersion.
	Version             string
	Labels, Annotations Values
	// Policy is for a PV.
	Policy corev1.PersistentVolumeReclaimPolicy
	// Taints replaces all those of a Node.
	Taints *[]corev1.Taint
}

func (p Patch) body() []byte {
	type metadata struct {
		Version     string `json:"resourceVersion,omitempty"`
		Labels      Values `json:"labels,omitempty"`
		Annotations Values `json:"annotations,omitempty"`
	}
	type spec struct {
		Policy corev1.PersistentVolumeReclaimPolicy `json:"persistentVolumeReclaimPolicy,omitempty"`
		Taints *[]corev1.Taint                      `json:"taints,omitempty"`
	}
	body, _ := json.Marshal(struct { // strings and taints can always be encoded
		Metadata metadata `json:"metadata"`
		Spec     spec     `json:"spec,omitzero"`
	}{metadata{p.Version, p.Labels, p.Annotations}, spec{p.Policy, p.Taints}})
	return body
}

// Patcher is the client of one kind of object.
type Patcher[Object runtime.Object] interface {
	Patch(ctx context.Context, name string, kind types.PatchType, body []byte, options metav1.PatchOptions, subresources ...string) (Object, error)
}

// Apply patches the object of that name, and gives what it has become.
func Apply[Object runtime.Object](ctx context.Context, client Patcher[Object], name string, p Patch, options metav1.PatchOptions) (Object, error) {
	return client.Patch(ctx, name, types.MergePatchType, p.body(), options)
}

// Exactly deletes this version of this object, and no other.
func Exactly(object metav1.Object) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}}
}
