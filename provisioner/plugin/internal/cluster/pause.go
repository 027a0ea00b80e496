package cluster

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func (c *Client) of(kind kube.Kind) metadata.ResourceInterface {
	if kind == kube.NodeKind {
		return c.nodes
	}
	return c.classes
}

// EachPause visits every object of a kind, paused or not.
func (c *Client) EachPause(ctx context.Context, kind kube.Kind, visit func(kube.Pause)) error {
	return kube.Each(ctx, c.of(kind).List, c.paged(metav1.ListOptions{}), func(object *metav1.PartialObjectMetadata) { visit(kube.PauseOf(kind, object)) })
}

// Pause reads an object live.
func (c *Client) Pause(ctx context.Context, of kube.Pausable) kube.Pause {
	return kube.ReadPause(ctx, c.Typed, of)
}

// SetPause is the one write that is not conditional: a pause must not fail
// because kubelet has just written the Node. A nil reason ends the pause.
func (c *Client) SetPause(ctx context.Context, on kube.Pausable, reason *string, dryRun bool) error {
	_, err := kube.Apply(ctx, c.of(on.Kind), on.Name, kube.Patch{Annotations: kube.Values{marks.AnnPause: reason}}, patchOptions(dryRun))
	return err
}
