package lab

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// Class is a StorageClass with its discovery directory, and the view of the PVs
// that come from there. Its claims live in a namespace of the same name.
type Class struct {
	Name    string
	Dir     string // The discovery directory, on the node.
	Cluster *cluster.Cluster

	t        scope.T
	settings settings
	check    func()
}

// NewClass makes the StorageClass and namespace, for an agent that the caller
// runs, such as one in the guest. A Node comes with a class of its own.
func NewClass(t scope.T, name, dir string, options ...Option) *Class {
	t.Helper()
	s := settle(options)
	if s.cluster == nil {
		s.cluster = Cluster(t)
	}
	c := &Class{Name: name, Dir: dir, Cluster: s.cluster, t: t, settings: s, check: func() {}}
	_, err := c.Cluster.Client.StorageV1().StorageClasses().Create(t.Context(), &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: name},
		Provisioner: "kubernetes.io/no-provisioner", ReclaimPolicy: &s.policy, VolumeBindingMode: &s.binding,
	}, metav1.CreateOptions{})
	scope.Must(t, err)
	_, err = c.Cluster.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	scope.Must(t, err)
	t.Cleanup(c.remove)
	return c
}

// remove keeps the shared cluster small. It is best effort, since the test may
// have stopped the API server.
func (c *Class) remove() {
	ctx, cancel := context.WithTimeout(context.Background(), scope.Patience)
	defer cancel()
	core := c.Cluster.Client.CoreV1()
	pvs, err := c.list(ctx)
	if err != nil {
		return
	}
	for _, pv := range pvs {
		if c.t.Failed() {
			c.t.Logf("at the end: %s", describe(&pv))
		}
		_ = core.PersistentVolumes().Delete(ctx, pv.Name, metav1.DeleteOptions{})
		_, _ = core.PersistentVolumes().Patch(ctx, pv.Name, types.MergePatchType, []byte(noFinalizers), metav1.PatchOptions{})
	}
	_ = core.Pods(c.Name).DeleteCollection(ctx, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{})
	_ = core.PersistentVolumeClaims(c.Name).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
	_ = c.Cluster.Client.StorageV1().StorageClasses().Delete(ctx, c.Name, metav1.DeleteOptions{})
}

// ConfigEntry is the class's part of storageClassMap, with more lines of YAML.
func (c *Class) ConfigEntry(fields ...string) string {
	lines := []string{c.Name + ":", "hostDir: " + c.Dir, "mountDir: " + c.Dir, "volumeMode: " + string(c.settings.mode)}
	text := strings.Join(slices.Concat(lines, c.settings.fields, fields), "\n")
	return strings.ReplaceAll(text, "\n", "\n  ") + "\n"
}

// Path is the place of an entry in the discovery directory.
func (c *Class) Path(entry string) string { return filepath.Join(c.Dir, entry) }

// PVs lists, live, the PVs whose path is in the discovery directory.
func (c *Class) PVs() []corev1.PersistentVolume {
	c.t.Helper()
	pvs, err := c.list(c.t.Context())
	scope.Must(c.t, err)
	return pvs
}

func (c *Class) list(ctx context.Context) ([]corev1.PersistentVolume, error) {
	all, err := c.Cluster.Client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all.Items, func(pv corev1.PersistentVolume) bool {
		return pv.Spec.Local == nil || !strings.HasPrefix(pv.Spec.Local.Path, c.Dir+"/")
	}), nil
}

// Offered lists the entries whose PV a new claim could take now, sorted.
func (c *Class) Offered() []string {
	c.t.Helper()
	var entries []string
	for _, pv := range c.PVs() {
		if offered(&pv) {
			entries = append(entries, c.handle(&pv).Entry)
		}
	}
	slices.Sort(entries)
	return entries
}

// Find returns the entry's PV, or nil.
func (c *Class) Find(entry string) *PV {
	c.t.Helper()
	return c.find(entry, func(*corev1.PersistentVolume) bool { return true })
}

func (c *Class) find(entry string, accept func(*corev1.PersistentVolume) bool) *PV {
	c.t.Helper()
	for _, pv := range c.PVs() {
		if c.EntryOf(&pv) == entry && accept(&pv) {
			return c.handle(&pv)
		}
	}
	return nil
}

// WaitPV waits until the entry has a PV, in whatever state.
func (c *Class) WaitPV(entry string) *PV {
	c.t.Helper()
	return c.waitFor(entry, "has a PV", func(*corev1.PersistentVolume) bool { return true })
}

// WaitOffered waits until a claim could take the entry's PV.
func (c *Class) WaitOffered(entry string) *PV {
	c.t.Helper()
	return c.waitFor(entry, "is offered", offered)
}

// WaitTainted waits until the entry has a PV with that taint, such as HoldsData, for
// another reason than that its contents are still being read.
func (c *Class) WaitTainted(entry, reason string) *PV {
	c.t.Helper()
	return c.waitFor(entry, "is tainted "+reason, func(pv *corev1.PersistentVolume) bool { return taint(pv) == reason && !beingRead(pv) })
}

func (c *Class) waitFor(entry, state string, accept func(*corev1.PersistentVolume) bool) (pv *PV) {
	c.t.Helper()
	c.Until(fmt.Sprintf("entry %q %s", entry, state), func() bool {
		pv = c.find(entry, accept)
		return pv != nil
	})
	return pv
}

// CreatePV creates a PV as somebody other than the agent would.
func (c *Class) CreatePV(pv *corev1.PersistentVolume) *PV {
	c.t.Helper()
	pv, err := c.Cluster.Client.CoreV1().PersistentVolumes().Create(c.t.Context(), pv, metav1.CreateOptions{})
	scope.Must(c.t, err)
	return c.handle(pv)
}

// CheckInWaits has check run at each step of every wait, to end one that has become
// pointless. Nodes use it to notice that their agent has died.
func (c *Class) CheckInWaits(check func()) { c.check = check }

// Until waits for cond. On a Node it fails at once if the agent dies.
func (c *Class) Until(what string, cond func() bool) {
	c.t.Helper()
	scope.Until(c.t, what, func() bool {
		c.t.Helper()
		c.check()
		return cond()
	})
}

// Holds checks cond again and again for a while. On a Node it also fails if the
// agent dies, since a dead agent does no harm for the wrong reason.
func (c *Class) Holds(while time.Duration, what string, cond func() bool) {
	c.t.Helper()
	scope.Holds(c.t, while, what, func() bool {
		c.t.Helper()
		c.check()
		return cond()
	})
}

// Events lists the events about the object with that UID.
func (c *Class) Events(uid types.UID) []corev1.Event {
	c.t.Helper()
	events, err := c.Cluster.Client.CoreV1().Events(metav1.NamespaceAll).List(c.t.Context(),
		metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(uid)})
	scope.Must(c.t, err)
	return events.Items
}

func (c *Class) waitEvent(uid types.UID, text string) (found corev1.Event) {
	c.t.Helper()
	c.Until(fmt.Sprintf("an event says %q", text), func() bool {
		for _, found = range c.Events(uid) {
			if strings.Contains(found.Type+" "+found.Reason+" "+found.Message, text) {
				return true
			}
		}
		return false
	})
	return found
}
