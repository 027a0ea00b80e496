package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
)

// Kind is a kind of object that can be paused.
type Kind string

// The kinds.
const (
	NodeKind  Kind = "Node"
	ClassKind Kind = "StorageClass"
)

func (c *Client) of(kind Kind) metadata.ResourceInterface {
	if kind == NodeKind {
		return c.nodes
	}
	return c.classes
}

// EachOf visits every object of a kind.
func (c *Client) EachOf(ctx context.Context, kind Kind, visit func(*metav1.PartialObjectMetadata)) error {
	return each(ctx, c, c.of(kind).List, metav1.ListOptions{}, visit)
}

// Annotations reads an object live.
func (c *Client) Annotations(ctx context.Context, kind Kind, name string) (map[string]string, error) {
	object, err := c.of(kind).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return object.Annotations, nil
}

// Annotate is the one write that is not conditional: a pause must not fail
// because kubelet has just written the Node.
func (c *Client) Annotate(ctx context.Context, kind Kind, name string, e Edit) error {
	body, options := e.patch("")
	_, err := c.of(kind).Patch(ctx, name, types.MergePatchType, body, options)
	return err
}
