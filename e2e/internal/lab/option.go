package lab

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/rest"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
)

// Option changes a new Node or Class. With none, a class is Block, Delete and
// Immediate, and the agent is an administrator of the shared cluster.
type Option func(*settings)

type settings struct {
	mode     corev1.PersistentVolumeMode
	policy   corev1.PersistentVolumeReclaimPolicy
	binding  storagev1.VolumeBindingMode
	fields   []string
	cluster  *cluster.Cluster
	identity func(node string) *rest.Config
	direct   bool
}

func settle(options []Option) settings {
	s := settings{mode: corev1.PersistentVolumeBlock, policy: corev1.PersistentVolumeReclaimDelete, binding: storagev1.VolumeBindingImmediate}
	for _, option := range options {
		option(&s)
	}
	return s
}

// Filesystem gives the class that volume mode.
func Filesystem(s *settings) { s.mode = corev1.PersistentVolumeFilesystem }

// Retain gives the class that reclaim policy.
func Retain(s *settings) { s.policy = corev1.PersistentVolumeReclaimRetain }

// WaitForFirstConsumer leaves binding to the scheduler: see Claim.Consume.
func WaitForFirstConsumer(s *settings) { s.binding = storagev1.VolumeBindingWaitForFirstConsumer }

// Direct connects the agent to the API server without the node's Proxy.
func Direct(s *settings) { s.direct = true }

// With adds lines of YAML to the class's entry in storageClassMap:
// With("existingData: Wipe").
func With(fields ...string) Option {
	return func(s *settings) { s.fields = append(s.fields, fields...) }
}

// On uses a cluster of the test's own, from cluster.Start.
func On(c *cluster.Cluster) Option { return func(s *settings) { s.cluster = c } }

// As gives the agent other credentials. identity is called once the Node
// exists, so it can return Cluster.PodOnNode.
func As(identity func(node string) *rest.Config) Option {
	return func(s *settings) { s.identity = identity }
}

// Sampling offers a new device after a sample, for a test that needs a PV at once, or
// whose disks are too large to read.
var Sampling = With("firstCheck: Sample")
