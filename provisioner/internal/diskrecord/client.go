package diskrecord

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// ErrUnavailable means that the cluster has no CRD for records, or that this
// account may not use it. That lasts until an admin acts, unlike an outage.
var ErrUnavailable = errors.New("DiskRecords are not available")

// Client reaches the records of one cluster.
type Client struct{ records dynamic.ResourceInterface }

// NewClient makes no call yet.
func NewClient(api *rest.Config) (*Client, error) {
	client, err := dynamic.NewForConfig(api)
	if err != nil {
		return nil, err
	}
	return &Client{client.Resource(schema.FromAPIVersionAndKind(APIVersion, Kind).GroupVersion().WithResource("diskrecords"))}, nil
}

// Create stores a record. It succeeds if an earlier attempt has stored it.
func (c *Client) Create(ctx context.Context, s Spec) error {
	text, err := json.Marshal(New(s))
	var object unstructured.Unstructured
	if err = cmp.Or(err, object.UnmarshalJSON(text)); err != nil {
		return err
	}
	_, err = c.records.Create(ctx, &object, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return explain(err)
}

// List gives the records of one node, or with "" of all, oldest first.
func (c *Client) List(ctx context.Context, node string) ([]DiskRecord, error) {
	var only metav1.ListOptions
	if node != "" {
		only.LabelSelector = marks.LabelNode + "=" + marks.LabelValue(marks.NodeLabel(node))
	}
	var records []DiskRecord
	var unreadable error
	err := kube.Each(ctx, c.records.List, only, func(object *unstructured.Unstructured) {
		var record DiskRecord
		text, err := json.Marshal(object)
		if err = cmp.Or(err, json.Unmarshal(text, &record)); err != nil {
			unreadable = cmp.Or(unreadable, fmt.Errorf("cannot read the DiskRecord %s: %w", object.GetName(), err))
			return
		}
		record.ManagedFields = nil
		records = append(records, record)
	})
	slices.SortStableFunc(records, func(a, b DiskRecord) int { return a.Spec.LeftAt.Compare(b.Spec.LeftAt) })
	return records, cmp.Or(explain(err), unreadable)
}

// Delete removes this very record, and succeeds if it is gone already.
func (c *Client) Delete(ctx context.Context, record DiskRecord, dryRun bool) error {
	options := metav1.NewPreconditionDeleteOptions(string(record.UID))
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	if err := c.records.Delete(ctx, record.Name, *options); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func explain(err error) error {
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%w, as the cluster lacks the CRD diskrecords.diskwarden.io; upgrade the chart, or apply the manifests again", ErrUnavailable)
	case apierrors.IsInvalid(err):
		return fmt.Errorf("%w, as the CRD diskrecords.diskwarden.io is older than this program; upgrade the chart, or apply the manifests again: %w", ErrUnavailable, err)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w to this account; the chart's roles grant them: %w", ErrUnavailable, err)
	default:
		return err
	}
}
