// Package marks owns what diskwarden keeps on PersistentVolumes and Nodes:
// the public names, the formats of their values, and how a PV is read. The
// agent, the kubectl plugin and the cluster-side commands share it. It makes
// no API calls.
package marks

// Prefix begins each key that is the agent's own.
const Prefix = "diskwarden.io/"

// Finalizer keeps a PV until no wipe is owed.
const Finalizer = "diskwarden.io/wipe"

// Labels on a PV, all written by the agent.
const (
	// LabelNode is NodeLabel of the node's name. An agent watches only its own.
	LabelNode = "diskwarden.io/node"
	// LabelHealth is Healthy, Degraded, Failed, Missing or Unknown.
	LabelHealth = "diskwarden.io/health"
	// LabelTaint is the gravest Taint, if there is one.
	LabelTaint = "diskwarden.io/taint"
	// LabelState is a State.
	LabelState = "diskwarden.io/state"
	// LabelAttention is an Attention, present only while a person is needed.
	LabelAttention = "diskwarden.io/attention"
	// LabelMedia is a Media.
	LabelMedia = "diskwarden.io/media"
	// LabelModel is the disk's model, made into a label value.
	LabelModel = "diskwarden.io/model"
)

// Annotations on a PV that the agent writes.
const (
	// AnnStatus is one sentence: what holds, and what to do next.
	AnnStatus = "diskwarden.io/status"
	// AnnNodeName is the node's name in full.
	AnnNodeName = "diskwarden.io/node-name"
	// AnnIdentity is a discovery.Identity, as JSON.
	AnnIdentity = "diskwarden.io/identity"
	// AnnDisks is a JSON list of Disk.
	AnnDisks = "diskwarden.io/disks"
	// AnnLayout is a layout.Layout, as JSON, on a volume that the agent prepared.
	AnnLayout = "diskwarden.io/layout"
	// AnnEvidence is a JSON list of the sentences behind LabelHealth.
	AnnEvidence = "diskwarden.io/evidence"
	// AnnSize is the volume's size in bytes when its capacity was last set.
	AnnSize = "diskwarden.io/size"
	// AnnUsedByOthers is on a PV whose capacity is a share of its filesystem. It is how
	// many bytes of that were not the volumes' to use when the capacity was set.
	AnnUsedByOthers = "diskwarden.io/used-by-others"
	// AnnClassPolicy says that the PV's policy Retain is nobody's choice for this PV, and
	// so gives way to its class's Delete while the volume is clean and unclaimed.
	AnnClassPolicy = "diskwarden.io/follows-class"
	// AnnTaints is every Taint in force, gravest first, comma-separated.
	AnnTaints = "diskwarden.io/taints"
	// AnnSavedClaim is an admin's pre-binding, as JSON, while a taint stands
	// in its place.
	AnnSavedClaim = "diskwarden.io/saved-claim"
	// AnnWiping is an Intent, as JSON. Removing it stops the wipe, though a PV that
	// is Released with policy Delete then gets a new one.
	AnnWiping = "diskwarden.io/wiping"
	// AnnProgress is a Progress, as JSON.
	AnnProgress = "diskwarden.io/progress"
	// AnnAdopted is an Adoption, on a PV that another provisioner made.
	AnnAdopted = "diskwarden.io/adopted"
	// AnnWholeDisk marks a PV that exists only so that a retired volume's whole disk can be erased.
	AnnWholeDisk = "diskwarden.io/whole-disk"
	// AnnLocated answers AnnLocate with a sentence.
	AnnLocated = "diskwarden.io/located"
)

// Annotations on a PV that an admin writes, beside the approvals. Any value
// counts; removing the annotation undoes it.
const (
	AnnCordon = "diskwarden.io/cordon"
	AnnLocate = "diskwarden.io/locate"
)

// Annotations on a Node.
const (
	// AnnRetired is a JSON list that the agent writes with SetRetired. RetiredOn reads it.
	AnnRetired = "diskwarden.io/retired"
	// AnnUnretire is written by an admin: the comma-separated IDs of retired
	// volumes to take back into use. The agent removes it.
	AnnUnretire = "diskwarden.io/unretire"
	// AnnErase is written by an admin: the comma-separated IDs of retired volumes
	// whose disks are each to get a PV that is never offered, so that approve-retire
	// can erase all of them. The agent removes it.
	AnnErase = "diskwarden.io/erase"
	// AnnLocateRetired is written by an admin: the comma-separated IDs of
	// retired volumes whose bays are to be lit.
	AnnLocateRetired = "diskwarden.io/locate"
	// AnnSearched says that the agent has searched the cluster for PVs to
	// adopt. Removing it makes the next start search again.
	AnnSearched = "diskwarden.io/adoption-searched"
	// AnnUninstalling tells an agent that is stopped that it will not return.
	AnnUninstalling = "diskwarden.io/uninstalling"
)

// Names that Kubernetes and the upstream provisioner fix.
const (
	AnnProvisionedBy  = "pv.kubernetes.io/provisioned-by"
	AnnAlphaAffinity  = "volume.alpha.kubernetes.io/node-affinity"
	AnnBoundByBinder  = "pv.kubernetes.io/bound-by-controller"
	ProtectFinalizer  = "kubernetes.io/pv-protection"
	provisionerPrefix = "local-volume-provisioner-"
)

// Approval is an annotation whose value must be the PV's UID. It is used once.
type Approval string

// The approvals.
const (
	ApproveWipe    Approval = "diskwarden.io/approve-wipe"
	ApproveRemoval Approval = "diskwarden.io/approve-removal"
	ApproveReuse   Approval = "diskwarden.io/approve-reuse"
	ApproveRetire  Approval = "diskwarden.io/approve-retire"
	// ApproveRelink alone applies to a Bound PV too.
	ApproveRelink Approval = "diskwarden.io/approve-relink"
)

// Approvals lists every approval.
func Approvals() []Approval {
	return []Approval{ApproveWipe, ApproveRemoval, ApproveReuse, ApproveRetire, ApproveRelink}
}

// State is where a PV stands in its life.
type State string

// The states.
const (
	// StateOffered is unbound and bindable.
	StateOffered State = "Offered"
	// StateUnverified is offered with whatever it holds, as an admin chose.
	StateUnverified State = "Unverified"
	// StateTainted is unbound and not bindable.
	StateTainted State = "Tainted"
	StateBound   State = "Bound"
	// StateRetained is Released, and its policy keeps the data.
	StateRetained State = "Retained"
	// StateWaiting is Released, and something stands in the way of its wipe.
	StateWaiting  State = "Waiting"
	StateWiping   State = "Wiping"
	StateRemoving State = "Removing"
)

// Attention is what a person has to do before the PV can move on.
type Attention string

// The calls for attention.
const (
	// NeedsWipeApproval: approve-wipe, or approve-reuse to keep the data.
	NeedsWipeApproval    Attention = "ApproveWipe"
	NeedsRemovalApproval Attention = "ApproveRemoval"
	NeedsRelinkApproval  Attention = "ApproveRelink"
	NeedsNewDisk         Attention = "ReplaceDisk"
	NeedsPath            Attention = "RestorePath"
	NeedsKey             Attention = "RestoreKey"
	NeedsFreeing         Attention = "FreeVolume"
	NeedsWipeRepair      Attention = "FixWipe"
	NeedsConfig          Attention = "FixConfig"
)

// Adoption says how far an adopted PV's path can be trusted.
type Adoption string

// The kinds of adoption.
const (
	Adopted Adoption = "Upstream"
	// AdoptedLate was already Released, under an older Node or before its disk
	// was seen. The disk may have another use by now.
	AdoptedLate Adoption = "ReleasedEarlier"
)

// Media is the kind of disk below a volume.
type Media string

// The media. A volume on several kinds has the slowest.
const (
	MediaNVMe Media = "nvme"
	MediaSSD  Media = "ssd"
	MediaHDD  Media = "hdd"
)
