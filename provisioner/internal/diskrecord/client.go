package diskrecord

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// ErrUnavailable means that the cluster has no CRD for records, or that this
// account may not use it. That lasts until an admin acts, unlike an outage.
var ErrUnavailable = errors.New("DiskRecords are not available")

// Client reaches the records of one cluster.
type Client struct {
	api     rest.Interface
	records dynamic.ResourceInterface
}

const (
	resource = "diskrecords"
	pageSize = "500"
)

// NewClient makes no call yet.
func NewClient(api *rest.Config) (*Client, error) {
	client, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(api))
	if err != nil {
		return nil, err
	}
	return &Client{client, dynamic.New(client).Resource(schema.FromAPIVersionAndKind(APIVersion, Kind).GroupVersion().WithResource(resource))}, nil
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

// Each visits the records of one node, or with "" of all.
func (c *Client) Each(ctx context.Context, node string, visit func(DiskRecord)) error {
	for next := ""; ; {
		records, err := c.page(ctx, node, next)
		if err != nil {
			return err
		}
		for _, record := range records.Items {
			record.ManagedFields = nil
			visit(record)
		}
		if next = records.Metadata.Continue; next == "" {
			return nil
		}
	}
}

type page struct {
	Metadata metav1.ListMeta `json:"metadata"`
	Items    []DiskRecord    `json:"items"`
}

// page decodes straight into records. The dynamic client would build a tree of maps first.
func (c *Client) page(ctx context.Context, node, from string) (records page, err error) {
	request := c.api.Get().AbsPath("/apis", APIVersion, resource).SetHeader("Accept", "application/json").Param("limit", pageSize)
	if node != "" {
		request.Param("labelSelector", marks.LabelNode+"="+marks.LabelValue(marks.NodeLabel(node)))
	}
	if from != "" {
		request.Param("continue", from)
	}
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return records, explain(err)
	}
	text, _ := result.Raw() // its error is the one above
	if err := json.Unmarshal(text, &records); err != nil {
		return records, fmt.Errorf("cannot read a DiskRecord: %w", err)
	}
	return records, nil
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
