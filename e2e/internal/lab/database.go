package lab

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/diskwarden/diskwarden/e2e/internal/proxy"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// Database is the StatefulSet "db" in a class's namespace: three replicas, each
// with the claim data-db-N, under a budget that lets one be away. The class
// should be WaitForFirstConsumer.
type Database struct {
	class *Class
	t     scope.T
}

// DatabaseOption changes the StatefulSet before it is created.
type DatabaseOption func(*appsv1.StatefulSet)

// SelfHealing opts each claim in to being replaced by the controller.
func SelfHealing(set *appsv1.StatefulSet) {
	for i := range set.Spec.VolumeClaimTemplates {
		metav1.SetMetaDataAnnotation(&set.Spec.VolumeClaimTemplates[i].ObjectMeta, prefix+"auto-replace", "true")
	}
}

// WithLog gives each replica a second claim, log-db-N.
func WithLog(set *appsv1.StatefulSet) {
	log := set.Spec.VolumeClaimTemplates[0].DeepCopy()
	log.Name = "log"
	set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, *log)
	container := &set.Spec.Template.Spec.Containers[0]
	container.VolumeDevices = append(container.VolumeDevices, corev1.VolumeDevice{Name: "log", DevicePath: "/dev/log"})
}

// Database creates it, and does not wait. Its pods need a kubelet, or RunPods.
func (c *Class) Database(options ...DatabaseOption) *Database {
	c.t.Helper()
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(3)), Selector: selector, PodManagementPolicy: appsv1.ParallelPodManagement,
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selector.MatchLabels}, Spec: corev1.PodSpec{
			AutomountServiceAccountToken: new(false),
			Containers: []corev1.Container{{
				Name: "db", Image: "localhost/none", ImagePullPolicy: corev1.PullNever,
				VolumeDevices: []corev1.VolumeDevice{{Name: "data", DevicePath: "/dev/data"}},
			}},
		}},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, StorageClassName: &c.Name, VolumeMode: &c.settings.mode,
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}},
		}}},
	}}
	for _, option := range options {
		option(set)
	}
	_, err := c.Cluster.Client.PolicyV1().PodDisruptionBudgets(c.Name).Create(c.t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: set.ObjectMeta, Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector, MaxUnavailable: new(intstr.FromInt32(1))},
	}, metav1.CreateOptions{})
	scope.Must(c.t, err)
	sets := c.Cluster.Client.AppsV1().StatefulSets(c.Name)
	_, err = sets.Create(c.t.Context(), set, metav1.CreateOptions{})
	scope.Must(c.t, err)
	c.t.Cleanup(func() { _ = sets.Delete(context.Background(), set.Name, metav1.DeleteOptions{}) })
	return &Database{c, c.t}
}

// Volume is the PV under a replica that is Ready and keeps its claim, or nil.
func (d *Database) Volume(replica int) *PV {
	d.t.Helper()
	core, ctx, name := d.class.Cluster.Client.CoreV1(), d.t.Context(), fmt.Sprint("db-", replica)
	pod, err := core.Pods(d.class.Name).Get(ctx, name, metav1.GetOptions{})
	if err != nil || pod.DeletionTimestamp != nil || !podReady(pod) {
		return nil
	}
	claim, err := d.class.claims().Get(ctx, "data-"+name, metav1.GetOptions{})
	if err != nil || claim.DeletionTimestamp != nil || claim.Spec.VolumeName == "" {
		return nil
	}
	pv, err := core.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	scope.Must(d.t, err)
	return d.class.handle(pv)
}

// Settled gives the PV of each replica once all are Ready, and both the agent
// and the budget know it. Until then it gives nil.
func (d *Database) Settled() (pvs []*PV) {
	d.t.Helper()
	budget, err := d.class.Cluster.Client.PolicyV1().PodDisruptionBudgets(d.class.Name).Get(d.t.Context(), "db", metav1.GetOptions{})
	scope.Must(d.t, err)
	status := budget.Status
	if status.ObservedGeneration != budget.Generation || status.CurrentHealthy != status.ExpectedPods || len(status.DisruptedPods) > 0 {
		return nil
	}
	for replica := range int(status.ExpectedPods) {
		pv := d.Volume(replica)
		if pv == nil || pv.Get().Labels[prefix+"state"] != "Bound" {
			return nil
		}
		pvs = append(pvs, pv)
	}
	return pvs
}

// WaitSettled waits until Settled gives the PVs.
func (d *Database) WaitSettled() (pvs []*PV) {
	d.t.Helper()
	d.class.Until("every replica is Ready", func() bool { pvs = d.Settled(); return pvs != nil })
	return pvs
}

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Kubelet stands in for the kubelets of the pods in one namespace.
type Kubelet struct{ unready sync.Map }

// SetReady says whether pods of that name are Ready from now on.
func (k *Kubelet) SetReady(pod string, ready bool) { k.unready.Store(pod, !ready) }

// RunPods reports each scheduled pod as Running and Ready, and confirms the end
// of each deleted one. Like kubelet, it starts no pod whose claim is being deleted.
func (c *Class) RunPods() *Kubelet {
	k, pods := &Kubelet{}, c.Cluster.Client.CoreV1().Pods(c.Name)
	ctx, stop := context.WithCancel(c.t.Context())
	startable := func(pod *corev1.Pod) bool {
		return !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			if v.PersistentVolumeClaim == nil {
				return false
			}
			claim, err := c.claims().Get(ctx, v.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
			return err != nil || claim.DeletionTimestamp != nil || claim.Spec.VolumeName == ""
		})
	}
	// A write that fails is made again in the next round.
	round := func(ctx context.Context) {
		list, err := pods.List(ctx, metav1.ListOptions{})
		if err != nil {
			return
		}
		for _, pod := range list.Items {
			unready, _ := k.unready.Load(pod.Name)
			ready, running := unready != true, pod.Status.Phase == corev1.PodRunning
			switch {
			case pod.DeletionTimestamp != nil:
				_ = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
			case running && ready != podReady(&pod), !running && pod.Spec.NodeName != "" && startable(&pod):
				status := map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionFalse}[ready]
				patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"phase":"Running","conditions":[{"type":"Ready","status":%q}]}}`, pod.UID, status)
				_, _ = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
			}
		}
	}
	var rounds sync.WaitGroup
	rounds.Go(func() { wait.UntilWithContext(ctx, round, 300*time.Millisecond) })
	c.t.Cleanup(func() {
		stop()
		rounds.Wait()
	})
	return k
}

// MoveWrites match, in their order, the writes by which a replica is moved: the
// mark, the eviction, the claim's deletion, and the mark's removal.
func MoveWrites() []proxy.Match {
	stored := func(m proxy.Match) proxy.Match {
		return func(r proxy.Request) bool {
			return m(r) && !r.Query.Has("dryRun") && !bytes.Contains(r.Body, []byte(metav1.DryRunAll))
		}
	}
	return []proxy.Match{
		stored(proxy.On(http.MethodPatch, "persistentvolumes/").Containing(`moving":"{`)),
		stored(proxy.On(http.MethodPost, "/eviction")),
		stored(proxy.On(http.MethodDelete, "persistentvolumeclaims/")),
		stored(proxy.On(http.MethodPatch, "persistentvolumes/").Containing(`moving":null`)),
	}
}

// KillAtEach starts a program once for each write. It lets that write land, and
// kills the program before it can hear so or make the next. start returns the kill.
func KillAtEach(t scope.T, limit time.Duration, through *proxy.Proxy, writes []proxy.Match, start func() (kill func())) {
	t.Helper()
	for i, write := range writes {
		held := through.Hold(write)
		kill := start()
		scope.Within(t, limit, fmt.Sprintf("the program comes to write %d", i+1), func() bool { return held.Hits() > 0 })
		kill()
		held.Release()
	}
}
