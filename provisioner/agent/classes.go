package agent

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
)

// classPolicies has each StorageClass's reclaim policy. It is replaced, never changed.
type classPolicies map[string]corev1.PersistentVolumeReclaimPolicy

func (c *cluster) ClassPolicy(name string) corev1.PersistentVolumeReclaimPolicy {
	return (*c.policies.Load())[name]
}

func (a *agent) seeClasses(classes []*storagev1.StorageClass) {
	a.pauses.seeClasses(classes)
	a.notePolicies(func(policies classPolicies) {
		clear(policies)
		for _, class := range classes {
			policies[class.Name] = reconcile.PolicyOf(class)
		}
	})
}

func (a *agent) seeClass(class *storagev1.StorageClass, deleted bool) {
	a.pauses.seeClass(class, deleted)
	a.notePolicies(func(policies classPolicies) {
		policies[class.Name] = reconcile.PolicyOf(class)
		if deleted {
			delete(policies, class.Name)
		}
	})
}

// notePolicies has the PVs of a class looked at again when its reclaim policy changes.
func (a *agent) notePolicies(change func(classPolicies)) {
	before := *a.cluster.policies.Load()
	after := maps.Clone(before)
	change(after)
	a.cluster.policies.Store(&after)
	for _, known := range a.reconciler.PVs.All() {
		if class := known.PV.Spec.StorageClassName; before[class] != after[class] {
			a.queue.Add(marks.PathOf(known.PV))
		}
	}
}

func (a *agent) followClasses(ctx context.Context) {
	source := cache.NewListWatchFromClient(a.cluster.client.StorageV1().RESTClient(), "storageclasses", "", fields.Everything())
	follower[*storagev1.StorageClass]{source: source, listed: a.seeClasses, changed: a.seeClass}.run(ctx)
}
