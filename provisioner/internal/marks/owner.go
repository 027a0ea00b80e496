package marks

import (
	"crypto/sha256"
	"fmt"
	"hash/fnv"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Name is the upstream provisioner's name for the PV of an entry.
func Name(entry, node, class string) string {
	digest := fnv.New32a()
	_, _ = digest.Write([]byte(entry + node + class)) // a hash's Write never fails
	return fmt.Sprintf("local-pv-%x", digest.Sum32())
}

// LongName is used only when another PV has taken Name.
func LongName(entry, node, class string) string {
	digest := sha256.Sum256([]byte(entry + "\x00" + node + "\x00" + class))
	return fmt.Sprintf("%s-%x", Name(entry, node, class), digest[:8])
}

// NodeLabel is the value of LabelNode: the node's name, or for one too long
// for a label, its start and a digest.
func NodeLabel(node string) string {
	if len(node) <= validation.LabelValueMaxLength {
		return node
	}
	digest := sha256.Sum256([]byte(node))
	return fmt.Sprintf("%s-%x", node[:46], digest[:8])
}

var notInLabel = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// LabelValue makes text from a disk into a valid label value.
func LabelValue(text string) string {
	value := strings.Trim(notInLabel.ReplaceAllString(text, "_"), "._-")
	return strings.TrimRight(value[:min(len(value), validation.LabelValueMaxLength)], "._-")
}

// Owner is the value of AnnProvisionedBy. An empty uid leaves that part out.
func Owner(node string, uid types.UID) string {
	if uid == "" {
		return provisionerPrefix + node
	}
	return provisionerPrefix + node + "-" + string(uid)
}

// Provisioned reports whether we or upstream made pv, on whichever node.
func Provisioned(pv *corev1.PersistentVolume) bool {
	return strings.HasPrefix(pv.Annotations[AnnProvisionedBy], provisionerPrefix)
}

var uidSuffix = regexp.MustCompile(`^-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// BelongsTo reports whether pv is a local PV that we or upstream made on the
// node with this name and hostname label, under any Node UID.
func BelongsTo(pv *corev1.PersistentVolume, node, hostname string) bool {
	rest, named := strings.CutPrefix(pv.Annotations[AnnProvisionedBy], provisionerPrefix+node)
	nothingButUID := rest == "" || uidSuffix.MatchString(rest)
	if pv.Spec.Local == nil || !named || !nothingButUID {
		return false
	}
	// One node's name can equal another's name followed by its UID, so the node-name
	// annotation or the hostname has to agree too.
	if ours, ok := pv.Annotations[AnnNodeName]; ok {
		return ours == node
	}
	return Hostname(pv) == hostname
}

// Hostname gives the one hostname that pv's first affinity term asks for, or
// "" if it asks for something else.
func Hostname(pv *corev1.PersistentVolume) string {
	affinity := pv.Spec.NodeAffinity
	if affinity == nil {
		affinity = JSON[*corev1.VolumeNodeAffinity](pv, AnnAlphaAffinity)
	}
	if affinity == nil || affinity.Required == nil || len(affinity.Required.NodeSelectorTerms) == 0 {
		return ""
	}
	needs := affinity.Required.NodeSelectorTerms[0].MatchExpressions
	i := slices.IndexFunc(needs, func(r corev1.NodeSelectorRequirement) bool {
		return r.Key == corev1.LabelHostname && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1
	})
	if i < 0 {
		return ""
	}
	return needs[i].Values[0]
}

// Affinity pins a PV to the node with that hostname label, or to any node
// that one of the further terms selects.
func Affinity(hostname string, further []corev1.NodeSelectorTerm) *corev1.VolumeNodeAffinity {
	here := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{hostname}},
	}}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: append([]corev1.NodeSelectorTerm{here}, further...)}}
}
