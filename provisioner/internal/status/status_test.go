package status

import (
	"os"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/approval"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

var names = Names{Node: "node-1", PV: "pv-1"}

// quotable has something in each field that a sentence cannot do without.
func quotable() decide.Observation {
	pv := &corev1.PersistentVolume{}
	pv.Spec.Local = &corev1.LocalVolumeSource{Path: "/mnt/a"}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "ns", Name: "db"}
	pv.Annotations = map[string]string{marks.AnnStatus: "As it was."}
	return decide.Observation{
		PV:         pv,
		Volume:     decide.Volume{Problem: "it is not there", Unwritable: "it is read-only", Holders: []discovery.Holder{{Use: "sda is mounted", Remedy: "unmount it"}}},
		Neighbours: decide.Neighbours{Foreign: []string{"by-hand"}, Lookalike: decide.Lookalike{PV: "pv-2", Retired: "r2"}},
	}
}

func because(reason decide.Reason) decide.Decision {
	return decide.Decision{Reason: reason, Record: ledger.Record{ID: "r1"}, Marks: decide.Marks{Intent: &marks.Intent{Cause: marks.CauseApproved}}}
}

func TestEveryCodeHasASentenceOfItsOwn(t *testing.T) {
	seen := map[string]decide.Code{"": decide.NothingToSay}
	for code := decide.NothingToSay + 1; code < decide.NumCodes; code++ {
		o := quotable()
		status := Word(o, because(decide.Reason{Code: code, Obstacle: decide.NoClass}), names).Marks.Status
		if other, taken := seen[status]; taken {
			t.Errorf("the code %d says %q, as the code %d does", code, status, other)
		}
		seen[status] = code
	}
}

func TestEveryObstacleHasAClause(t *testing.T) {
	source, err := os.ReadFile("../decide/obstacle.go")
	if err != nil {
		t.Fatal(err)
	}
	declared := regexp.MustCompile(`Obstacle = "(\w+)"`).FindAllStringSubmatch(string(source), -1)
	if len(declared) == 0 {
		t.Fatal("no obstacle is declared there")
	}
	for _, match := range declared {
		d := because(decide.Reason{Code: decide.HeldObstructed, Obstacle: decide.Obstacle(match[1])})
		d.Record.Incoming.Failure = "the spare is full"
		if Word(quotable(), d, names).Marks.Status == "Held, as ." {
			t.Errorf("the obstacle %s has no words", match[1])
		}
	}
}

func TestEveryEventHasAMessage(t *testing.T) {
	for text := range decide.NumEventTexts {
		d := because(decide.Reason{Code: decide.BoundWell})
		d.Event, d.Refusals = decide.Event{Reason: "Any", Text: text}, []decide.Refusal{{Ruling: approval.Bound}}
		if Word(quotable(), d, names).Event.Message == "" {
			t.Errorf("the text %d has no message", text)
		}
	}
}

func TestEveryRefusalSaysWhy(t *testing.T) {
	for ruling := approval.Applies + 1; ruling < approval.NumRulings; ruling++ {
		d := because(decide.Reason{Code: decide.AsBefore})
		d.Event = decide.Event{Reason: decide.ApprovalRefused, Text: decide.TellsRefusals}
		d.Refusals = []decide.Refusal{{Approval: marks.ApproveWipe, Ruling: ruling, Obstacle: decide.NoClass}}
		if message := Word(quotable(), d, names).Event.Message; strings.HasSuffix(message, ": .") {
			t.Errorf("the ruling %d gives %q", ruling, message)
		}
	}
}

func TestAStatusGivesTheCommandToRun(t *testing.T) {
	for want, reason := range map[string]decide.Reason{
		"approve wipe pv-1":                  {Code: decide.ReleasedRetained},
		"approve reuse pv-1":                 {Code: decide.HeldUsed},
		"approve removal pv-1":               {Code: decide.LostGone},
		"approve relink pv-1":                {Code: decide.BoundLookalike},
		"approve relink pv-2":                {Code: decide.NoPVMayBeKnown},
		"retire pv-1":                        {Code: decide.HeldFailed},
		"unretire node-1/r1":                 {Code: decide.NoPVRetired},
		"unretire node-1/r2":                 {Code: decide.NoPVMayBeRetired},
		"uncordon pv-1":                      {Code: decide.HeldCordoned},
		"rescue pv-1 --claim ns/owner":       {Code: decide.ReleasedInDoubt, Claim: "ns/owner"},
		"rescue pv-1 --claim NAMESPACE/NAME": {Code: decide.ReleasedInDoubt},
	} {
		if status := Word(quotable(), because(reason), names).Marks.Status; !strings.Contains(status, "run kubectl diskwarden "+want) {
			t.Errorf("the status %q lacks the command %q", status, want)
		}
	}
}

func TestRevertedMarksAreToldOfOnce(t *testing.T) {
	o, d := quotable(), because(decide.Reason{Code: decide.AsBefore})
	o.Reverted.Keys = []string{marks.LabelState}
	told := Word(o, d, names).Marks
	o.PV.Annotations[marks.AnnStatus] = told.Status
	if again := Word(o, d, names).Marks; again.Status != told.Status || again.Attention != marks.NeedsConfig || !strings.Contains(told.Status, marks.LabelState) {
		t.Errorf("it says %q, and then %q with the attention %q", told.Status, again.Status, again.Attention)
	}
	o.Reverted.Keys = nil
	if status := Word(o, d, names).Marks.Status; status != "As it was." {
		t.Errorf("once the conflict is over, it says %q", status)
	}
}

func TestTextFromADiskStaysShortAndPrintable(t *testing.T) {
	o := quotable()
	o.Verdict.Reasons = []health.Reason{{Text: "\x1b[2J\n" + strings.Repeat("é", 5000)}}
	status := Word(o, because(decide.Reason{Code: decide.HeldFailed}), names).Marks.Status
	if strings.ContainsAny(status, "\x1b\n") || status != discovery.Brief(status) || strings.ToValidUTF8(status, "") != status {
		t.Errorf("the status is %q", status)
	}
	if !strings.Contains(status, "kubectl diskwarden retire pv-1") {
		t.Errorf("the status has lost its command: %q", status)
	}
}
