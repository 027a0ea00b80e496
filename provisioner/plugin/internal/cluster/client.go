// Package cluster owns the plugin's calls to the API server. Every list is paged,
// and every write to a PV is conditional on a resourceVersion.
package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/move"
)

// Client reaches one cluster.
type Client struct {
	// Typed is for the packages that the plugin shares with the controller.
	Typed kubernetes.Interface

	core     coreclient.CoreV1Interface
	nodes    metadata.ResourceInterface
	classes  metadata.ResourceInterface
	pageSize int64
}

// New makes no call yet. A pageSize of 0 turns paging off.
func New(api *rest.Config, pageSize int64) (*Client, error) {
	api = rest.CopyConfig(api)
	api.ContentType, api.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	connection, err := rest.HTTPClientFor(api)
	if err != nil {
		return nil, err
	}
	typed, err := kubernetes.NewForConfigAndClient(api, connection)
	if err != nil {
		return nil, err
	}
	meta, err := metadata.NewForConfigAndClient(api, connection)
	if err != nil {
		return nil, err
	}
	return &Client{
		Typed: typed, core: typed.CoreV1(), pageSize: pageSize,
		nodes:   meta.Resource(corev1.SchemeGroupVersion.WithResource("nodes")),
		classes: meta.Resource(storagev1.SchemeGroupVersion.WithResource("storageclasses")),
	}, nil
}

// paged gives options that keep to --chunk-size.
func (c *Client) paged(only metav1.ListOptions) metav1.ListOptions {
	only.Limit = cmp.Or(c.pageSize, kube.Unpaged)
	return only
}

// EachPV visits the PVs that selector matches.
func (c *Client) EachPV(ctx context.Context, selector labels.Selector, visit func(*corev1.PersistentVolume)) error {
	return kube.Each(ctx, c.core.PersistentVolumes().List, c.paged(metav1.ListOptions{LabelSelector: selector.String()}), visit)
}

// EachNode visits every Node.
func (c *Client) EachNode(ctx context.Context, visit func(*corev1.Node)) error {
	return kube.Each(ctx, c.core.Nodes().List, c.paged(metav1.ListOptions{}), visit)
}

// EachPod visits the pods of a namespace.
func (c *Client) EachPod(ctx context.Context, namespace string, visit func(*corev1.Pod)) error {
	return kube.Each(ctx, c.core.Pods(namespace).List, c.paged(metav1.ListOptions{}), visit)
}

// EachClaim visits the claims of a namespace.
func (c *Client) EachClaim(ctx context.Context, namespace string, visit func(*corev1.PersistentVolumeClaim)) error {
	return kube.Each(ctx, c.core.PersistentVolumeClaims(namespace).List, c.paged(metav1.ListOptions{}), visit)
}

// Events gives the events about one incarnation of a PV, oldest first.
func (c *Client) Events(ctx context.Context, pv types.UID) ([]*corev1.Event, error) {
	// Events about an object with no namespace are kept in the default one.
	return c.EventsIn(ctx, metav1.NamespaceDefault, pv)
}

// EventsIn gives the events about one object, oldest first.
func (c *Client) EventsIn(ctx context.Context, namespace string, object types.UID) ([]*corev1.Event, error) {
	about := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("involvedObject.uid", string(object)).String()}
	events, err := kube.All[*corev1.Event](ctx, c.core.Events(namespace).List, c.paged(about))
	slices.SortStableFunc(events, func(a, b *corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return events, err
}

// PV reads a PV live.
func (c *Client) PV(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	return c.core.PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
}

// Claim reads a PVC live.
func (c *Client) Claim(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error) {
	return c.core.PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
}

// Class reads a StorageClass live.
func (c *Client) Class(ctx context.Context, name string) (*storagev1.StorageClass, error) {
	return c.Typed.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{})
}

// Node reads a Node live.
func (c *Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	return c.core.Nodes().Get(ctx, name, metav1.GetOptions{})
}

// Edit changes one annotation.
type Edit struct {
	Key string
	// Value is nil to remove it.
	Value *string
	// With holds the annotations that change along with it.
	With kube.Values
	// DryRun has the API server authorise and admit the write, and not store it.
	DryRun bool
}

func (e Edit) patch(version string) kube.Patch {
	patch := kube.Patch{Version: version, Annotations: kube.Values{e.Key: e.Value}}
	maps.Copy(patch.Annotations, e.With)
	return patch
}

func patchOptions(dryRun bool) metav1.PatchOptions {
	options := metav1.PatchOptions{FieldManager: "kubectl-diskwarden"}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	return options
}

// PatchPV makes pv into want. It fails with a conflict unless pv is the current version.
func (c *Client) PatchPV(ctx context.Context, pv, want *corev1.PersistentVolume, dryRun bool) (*corev1.PersistentVolume, error) {
	body, err := move.Difference(pv, want)
	if err != nil {
		return nil, err
	}
	return c.core.PersistentVolumes().Patch(ctx, pv.Name, types.StrategicMergePatchType, body, patchOptions(dryRun))
}

// AnnotatePV fails with a conflict unless pv is the current version.
func (c *Client) AnnotatePV(ctx context.Context, pv *corev1.PersistentVolume, e Edit) (*corev1.PersistentVolume, error) {
	return kube.Apply(ctx, c.core.PersistentVolumes(), pv.Name, e.patch(pv.ResourceVersion), patchOptions(e.DryRun))
}

// AnnotateNode fails with a conflict unless node is the current version.
func (c *Client) AnnotateNode(ctx context.Context, node *corev1.Node, e Edit) error {
	_, err := kube.Apply(ctx, c.nodes, node.Name, e.patch(node.ResourceVersion), patchOptions(e.DryRun))
	return err
}
