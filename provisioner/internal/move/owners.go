package move

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

// lineage is what ties a pod, or a workload, to an application.
type lineage struct {
	// owner is the pod's, or the workload itself. It is nil for a pod that has none.
	owner *metav1.OwnerReference
	// labels are the pod's, or those that the workload gives its pods.
	labels map[string]string
}

// ownerObject is all that a move needs of an owner, of whatever kind.
type ownerObject struct {
	self   metav1.OwnerReference
	owner  *metav1.OwnerReference
	labels map[string]string
	// replicas is how many pods it wants, or -1 if that is not known.
	replicas int
	deleted  bool
}

// ownerList is the objects of one kind in one namespace.
type ownerList struct {
	byUID map[types.UID]ownerObject
	// read is false for a kind that is forbidden, not served, or not namespaced.
	read bool
}

// ownersAbove gives an owner and then each of its own, as far up as they can be read.
func (c *cluster) ownersAbove(namespace string, ref *metav1.OwnerReference) (owners []metav1.OwnerReference) {
	for ref != nil && !slices.ContainsFunc(owners, func(o metav1.OwnerReference) bool { return o.UID == ref.UID }) {
		owners = append(owners, *ref)
		if set := c.statefulSet(namespace, ref.UID); set != nil {
			ref = placement.OwnerOf(set)
		} else {
			ref = c.ownersLike(namespace, *ref).byUID[ref.UID].owner
		}
	}
	return owners
}

func (c *cluster) ownersLike(namespace string, ref metav1.OwnerReference) ownerList {
	return readOnce(c, &c.owners, namespace+"/"+ref.APIVersion+"/"+ref.Kind, "the objects of kind "+ref.Kind+" in "+namespace, func() (ownerList, error) {
		list, err := c.listOwners(c.ctx, namespace, ref)
		if apierrors.IsForbidden(err) {
			return ownerList{}, nil // nobody is given the right to read every kind
		}
		return list, err
	})
}

func (m Mover) listOwners(ctx context.Context, namespace string, ref metav1.OwnerReference) (ownerList, error) {
	served, err := m.client.Discovery().ServerResourcesForGroupVersion(ref.APIVersion)
	if err != nil {
		return ownerList{}, err
	}
	i := slices.IndexFunc(served.APIResources, func(r metav1.APIResource) bool {
		return r.Kind == ref.Kind && r.Namespaced && !strings.Contains(r.Name, "/")
	})
	if i < 0 {
		return ownerList{}, nil
	}
	resource := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupVersion().WithResource(served.APIResources[i].Name)
	list := ownerList{byUID: map[types.UID]ownerObject{}, read: true}
	err = kube.Each(ctx, m.anyKind.Resource(resource).Namespace(namespace).List, metav1.ListOptions{}, func(o *unstructured.Unstructured) {
		list.byUID[o.GetUID()] = ownerObject{
			self:  metav1.OwnerReference{APIVersion: ref.APIVersion, Kind: ref.Kind, Name: o.GetName(), UID: o.GetUID()},
			owner: placement.OwnerOf(o), labels: o.GetLabels(), replicas: replicasOf(o, replicaFields[kindOf(ref)]), deleted: o.GetDeletionTimestamp() != nil,
		}
	})
	return list, err
}

func replicasOf(o *unstructured.Unstructured, field string) int {
	if count, found, _ := unstructured.NestedInt64(o.Object, "spec", field); found {
		return int(count)
	}
	if pods, found, _ := unstructured.NestedSlice(o.Object, "spec", field); found {
		return len(pods)
	}
	return -1
}
