package move

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	restfake "k8s.io/client-go/rest/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
)

// This file is the world's API server.

// evictingClient adds the REST client, which the fake lacks, for evictions.
type evictingClient struct {
	*fake.Clientset
	evictions rest.Interface
}

type evictingCore struct {
	coreclient.CoreV1Interface
	evictions rest.Interface
}

func (c evictingClient) CoreV1() coreclient.CoreV1Interface {
	return evictingCore{c.Clientset.CoreV1(), c.evictions}
}

func (c evictingCore) RESTClient() rest.Interface { return c.evictions }

// customKinds are those that the world serves.
var customKinds = []schema.GroupVersionKind{
	{Group: "core.strimzi.io", Version: "v1", Kind: "StrimziPodSet"},
	{Group: "postgresql.cnpg.io", Version: "v1", Kind: "Cluster"},
	{Group: "example.com", Version: "v1", Kind: "Shard"},
}

func resourceOf(kind schema.GroupVersionKind) schema.GroupVersionResource {
	return kind.GroupVersion().WithResource(strings.ToLower(kind.Kind) + "s")
}

func (w *world) newMover() Mover {
	client, lists := fake.NewSimpleClientset(), map[schema.GroupVersionResource]string{}
	client.PrependReactor("*", "*", clienttesting.ObjectReaction(w.store))
	client.PrependReactor("*", "*", w.serve)
	for _, kind := range customKinds {
		lists[resourceOf(kind)] = kind.Kind + "List"
		client.Resources = append(client.Resources, &metav1.APIResourceList{
			GroupVersion: kind.GroupVersion().String(), APIResources: []metav1.APIResource{{Name: resourceOf(kind).Resource, Kind: kind.Kind, Namespaced: true}},
		})
	}
	anyKind := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), lists)
	anyKind.PrependReactor("list", "*", w.listOwners)
	evictions := &restfake.RESTClient{
		NegotiatedSerializer: scheme.Codecs.WithoutConversion(), GroupVersion: corev1.SchemeGroupVersion, Client: restfake.CreateHTTPClient(w.serveEviction),
	}
	return Mover{evictingClient{client, evictions}, anyKind}
}

func (w *world) listOwners(action clienttesting.Action) (bool, runtime.Object, error) {
	if w.ownersForbidden {
		return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no"))
	}
	err := w.request()
	list := &unstructured.UnstructuredList{}
	for _, o := range w.owners {
		if resourceOf(o.GroupVersionKind()) == action.GetResource() {
			list.Items = append(list.Items, *o.DeepCopy())
		}
	}
	return true, list, err
}

func (w *world) request() error {
	w.requests++
	return w.before()
}

func (w *world) serve(action clienttesting.Action) (served bool, _ runtime.Object, _ error) {
	if err := w.request(); err != nil {
		return true, nil, err
	}
	switch a := action.(type) {
	case clienttesting.ActionImpl: // discovery
		return true, nil, nil
	case clienttesting.PatchActionImpl:
		if bytes.Contains(a.Patch, []byte("approve")) || bytes.Contains(a.Patch, []byte("retire")) || bytes.Contains(a.Patch, []byte("Delete")) {
			w.t.Fatalf("a move wrote %s", a.Patch)
		}
		if len(a.PatchOptions.DryRun) == 0 {
			w.writes = append(w.writes, "patch "+a.Name)
		}
		return len(a.PatchOptions.DryRun) > 0, nil, nil
	case clienttesting.DeleteActionImpl:
		return true, nil, w.serveDeletion(a)
	}
	return false, nil, nil
}

func (w *world) serveDeletion(a clienttesting.DeleteActionImpl) error {
	only, claim := a.DeleteOptions.Preconditions, w.claim(a.Name)
	switch {
	case a.Resource != claims || only.UID == nil || only.ResourceVersion == nil:
		w.t.Fatalf("a deletion of %s %s, or of whatever has that name", a.Resource.Resource, a.Name)
	case claim == nil:
		return apierrors.NewNotFound(claims.GroupResource(), a.Name)
	case claim.UID != *only.UID, claim.ResourceVersion != *only.ResourceVersion:
		return apierrors.NewConflict(claims.GroupResource(), a.Name, errors.New("another UID or version"))
	case len(a.DeleteOptions.DryRun) == 0:
		if pv := get[*corev1.PersistentVolume](w, pvs, "", claim.Spec.VolumeName); kube.TenantOf(pv) == claim.UID && !retained(pv) {
			w.t.Fatalf("the claim %s is deleted under the policy Delete", a.Name)
		}
		w.writes = append(w.writes, "delete "+a.Name)
		w.deleteClaim(a.Name)
	}
	return nil
}

// serveEviction takes one for real unless its parameter says otherwise, as a webhook does.
func (w *world) serveEviction(r *http.Request) (*http.Response, error) {
	var eviction policyv1.Eviction
	if err := errors.Join(json.NewDecoder(r.Body).Decode(&eviction), w.request()); err != nil {
		return nil, err
	}
	dry, pod := r.URL.Query().Has("dryRun"), w.pod(eviction.Name)
	status := &metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated}
	switch denial := w.deny(dry); {
	case pod == nil:
		status = &apierrors.NewNotFound(pods.GroupResource(), eviction.Name).ErrStatus
	case pod.UID != *eviction.DeleteOptions.Preconditions.UID:
		status = &apierrors.NewConflict(pods.GroupResource(), eviction.Name, errors.New("another UID")).ErrStatus
	case denial != nil:
		status = &denial.ErrStatus
	case !dry:
		w.writes = append(w.writes, "evict "+eviction.Name)
		w.remove(pods, namespace, eviction.Name)
	}
	status.Kind, status.APIVersion = "Status", "v1"
	body, err := json.Marshal(status)
	return &http.Response{StatusCode: int(status.Code), Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(body))}, err
}

func spentBudget(bool) *apierrors.StatusError {
	err := apierrors.NewTooManyRequests("no", 0)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "the budget is spent"}}
	return err
}

func drainCleaner(bool) *apierrors.StatusError {
	return apierrors.NewInternalError(errors.New(`admission webhook "strimzi-drain-cleaner.strimzi.io" denied the request: The pod will be rolled by the Strimzi Cluster Operator`))
}
