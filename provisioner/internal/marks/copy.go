package marks

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The marks of replace --copy.
const (
	// AnnCopy is a CopyOrder, as JSON. An approver writes the same one on both PVs.
	AnnCopy = "diskwarden.io/copy"
	// AnnCopyReport is a CopyReport, as JSON. Only the PV's own agent writes it.
	AnnCopyReport = "diskwarden.io/copy-report"
	// CopyFinalizer holds a deleted claim, so that no pod can start on it while it is copied.
	CopyFinalizer = "diskwarden.io/copy"
)

// CopyID names one copy of one volume. It is random.
type CopyID string

// CopyPass is one of the two passes of a copy.
type CopyPass string

// The passes.
const (
	// WarmPass is made while the pod runs. It proves that the agents reach each other and
	// that the spare fits, and of a mounted volume it copies what is there.
	WarmPass CopyPass = "Warm"
	// FinalPass is made once the claim is deleted, and nothing uses the source.
	FinalPass CopyPass = "Final"
)

// CopyEnd is the PV at one end of a copy.
type CopyEnd struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

// CopyEndOf names this very PV.
func CopyEndOf(pv *corev1.PersistentVolume) CopyEnd { return CopyEnd{pv.Name, pv.UID} }

// CopyOrder asks for a claim's data to be copied to a spare. It holds only while both PVs have it.
type CopyOrder struct {
	ID CopyID `json:"id"`
	// Claim is namespace/name.
	Claim           string    `json:"claim"`
	ClaimUID        types.UID `json:"claimUID"`
	Source          CopyEnd   `json:"source"`
	Spare           CopyEnd   `json:"spare"`
	Pass            CopyPass  `json:"pass"`
	AllowUnreadable bool      `json:"allowUnreadable,omitempty"`
}

// CopyOrderOf gives the order on pv, or nil if it has none that names this very PV.
func CopyOrderOf(pv *corev1.PersistentVolume) *CopyOrder {
	order := JSON[*CopyOrder](pv, AnnCopy)
	switch {
	case order == nil, order.ID == "", order.Claim == "":
		return nil
	case order.Pass != WarmPass && order.Pass != FinalPass:
		return nil
	case order.Source != CopyEndOf(pv) && order.Spare != CopyEndOf(pv):
		return nil
	default:
		return order
	}
}

// CopyState is how one end of a pass stands.
type CopyState string

// The states. Only a spare is ever CopyDone.
const (
	CopyWaiting CopyState = "Waiting"
	CopyRunning CopyState = "Running"
	CopyPaused  CopyState = "Paused"
	CopyDone    CopyState = "Done"
	// CopyFailed says that waiting will not help.
	CopyFailed CopyState = "Failed"
)

// CopyReport is an agent's answer to the CopyOrder on its PV. A spare's progress is in AnnProgress.
type CopyReport struct {
	ID    CopyID    `json:"id"`
	Pass  CopyPass  `json:"pass"`
	State CopyState `json:"state"`
	// Why is a clause that says what it waits for, or why it has failed.
	Why string `json:"why,omitempty"`
	// Fingerprint is that of the agent's key for this copy, and Address is where the spare's
	// agent listens. A copy within one node has neither.
	Fingerprint string      `json:"fingerprint,omitempty"`
	Address     string      `json:"address,omitempty"`
	Outcome     CopyOutcome `json:"outcome,omitzero"`
}

// CopyOutcome is what a pass has copied, and what it could not read.
type CopyOutcome struct {
	Bytes int64 `json:"bytes,omitempty"`
	Files int64 `json:"files,omitempty"`
	// Lost is a clause with the count of the unreadable places and the first of them, or "".
	Lost string `json:"lost,omitempty"`
}

// CopyReportOf gives the agent's answer to this very pass of the order, or the zero one.
func CopyReportOf(pv *corev1.PersistentVolume, order CopyOrder) CopyReport {
	report := JSON[*CopyReport](pv, AnnCopyReport)
	if report == nil || report.ID != order.ID || report.Pass != order.Pass {
		return CopyReport{}
	}
	return *report
}
