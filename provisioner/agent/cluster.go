package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/diskrecord"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/metrics"
)

// classLife lets many volumes that appear together share one read of their class.
const classLife = time.Second

// searchPage bounds the memory of a search, in PVs.
const searchPage = 250

// rememberedEvents bounds the caches that merge repeated events. Each PV has a
// new UID, so client-go's default would fill with megabytes of dead ones.
const rememberedEvents = 256

// cluster is reconcile.Cluster on a real API server.
type cluster struct {
	client      kubernetes.Interface
	records     *diskrecord.Client
	metrics     *metrics.Metrics
	broadcaster record.EventBroadcaster
	recorder    record.EventRecorder

	policies atomic.Pointer[classPolicies]
	classMu  sync.Mutex
	classes  map[string]classReply
}

type classReply struct {
	class *storagev1.StorageClass
	err   error
	at    time.Time
}

func (a *agent) connect() (*cluster, error) {
	api := rest.CopyConfig(a.API)
	api.UserAgent = "diskwarden/" + a.Version
	api.ContentType, api.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	// The few workers bound the load. A lower rate would keep a taint waiting behind a mass release.
	api.QPS, api.Burst = 1000, 1000
	api.Wrap(func(next http.RoundTripper) http.RoundTripper { return apiWitness{next, &a.faults, a.recheckAccess} })
	if a.observer != nil {
		api.Wrap(func(next http.RoundTripper) http.RoundTripper { return readOnly{next} })
	}
	client, err := kubernetes.NewForConfig(api)
	records, recordsErr := diskrecord.NewClient(api)
	if err = errors.Join(err, recordsErr); err != nil {
		return nil, fmt.Errorf("cannot make a Kubernetes client: %w", err)
	}
	events := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{LRUCacheSize: rememberedEvents}))
	c := &cluster{client: client, records: records, metrics: a.metrics, broadcaster: events, classes: map[string]classReply{}}
	c.policies.Store(&classPolicies{})
	return c, nil
}

// apiWitness learns from the agent's own requests whether the API server is
// there, and whether it refuses them.
type apiWitness struct {
	next    http.RoundTripper
	faults  *faults
	refused signal
}

func (w apiWitness) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := w.next.RoundTrip(request)
	switch {
	case errors.Is(err, context.Canceled):
	case err != nil:
		w.faults.set(apiFault, fmt.Errorf("cannot reach the API server: %w", err))
	case reply.StatusCode >= http.StatusBadGateway:
		w.faults.set(apiFault, fmt.Errorf("the API server answers %s", reply.Status))
	default:
		w.faults.set(apiFault, nil)
		if reply.StatusCode == http.StatusUnauthorized || reply.StatusCode == http.StatusForbidden {
			w.refused.raise()
		}
	}
	return reply, err
}

func (c *cluster) recordAs(component, node string) {
	c.broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: c.client.CoreV1().Events("")})
	c.recorder = c.broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: component, Host: node})
}

func (c *cluster) close() { c.broadcaster.Shutdown() }

func (c *cluster) pvs() coreclient.PersistentVolumeInterface {
	return c.client.CoreV1().PersistentVolumes()
}

func (c *cluster) GetPV(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	return orNil(c.pvs().Get(ctx, name, metav1.GetOptions{}))
}

func (c *cluster) EachUnlabelledPV(ctx context.Context, visit func(*corev1.PersistentVolume)) error {
	list := func(ctx context.Context, o metav1.ListOptions) (page *corev1.PersistentVolumeList, err error) {
		err = kube.Insist(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			page, err = c.pvs().List(ctx, o)
			return err
		})
		return page, err
	}
	return kube.Each(ctx, list, metav1.ListOptions{LabelSelector: "!" + marks.LabelNode, Limit: searchPage}, visit)
}

func (c *cluster) GetClaim(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error) {
	// A claimRef is not validated, and the client refuses to ask for such names.
	if namespace == "" || name == "" || len(rest.IsValidPathSegmentName(namespace))+len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, nil
	}
	return orNil(c.client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{}))
}

func orNil[T corev1.PersistentVolume | corev1.PersistentVolumeClaim](object *T, err error) (*T, error) {
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, err
	default:
		return object, nil
	}
}

func (c *cluster) CreatePV(ctx context.Context, pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	began := time.Now()
	pv, err := c.pvs().Create(ctx, pv, metav1.CreateOptions{})
	c.metrics.Request(metrics.Create, began, err)
	return pv, err
}

func (c *cluster) UpdatePV(ctx context.Context, pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	began := time.Now()
	pv, err := c.pvs().Update(ctx, pv, metav1.UpdateOptions{})
	c.metrics.Request(metrics.Update, began, err)
	return pv, err
}

func (c *cluster) DeletePV(ctx context.Context, warrant decide.Warrant) error {
	began := time.Now()
	name, uid, version := warrant.Target()
	err := c.pvs().Delete(ctx, name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid, ResourceVersion: &version}})
	c.metrics.Request(metrics.Delete, began, err)
	return err
}

func (c *cluster) GetClass(ctx context.Context, name string) (*storagev1.StorageClass, error) {
	c.classMu.Lock()
	defer c.classMu.Unlock()
	reply := c.classes[name]
	if time.Since(reply.at) > classLife {
		reply.class, reply.err = c.client.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{})
		reply.at = time.Now()
		c.classes[name] = reply
	}
	return reply.class, reply.err
}

func (c *cluster) Event(pv *corev1.PersistentVolume, event decide.Event) {
	c.send(pv, event)
	if ref := pv.Spec.ClaimRef; event.OnClaim && ref != nil && ref.UID != "" {
		event.Message = "Volume " + pv.Name + ": " + event.Message
		c.send(&corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}, event)
	}
}

func (c *cluster) send(about runtime.Object, event decide.Event) {
	kind := corev1.EventTypeNormal
	if event.Warning {
		kind = corev1.EventTypeWarning
	}
	c.recorder.Event(about, kind, string(event.Reason), discovery.Printable(event.Message))
}
