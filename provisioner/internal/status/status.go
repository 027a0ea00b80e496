// Package status owns the words for a decision: the PV's status, its call for attention,
// and the message of its event. It turns package decide's codes into sentences, and
// decides nothing.
package status

import (
	"cmp"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// revertsOpening begins the sentence that is added to a status while marks are being reverted.
const revertsOpening = " Something keeps removing or changing "

// RetiredListFull is the status of a PV that stays because its Node could not list it as retired.
const RetiredListFull = "It is wiped and retired, and keeps this PV until the Node's annotation " + marks.AnnRetired +
	" has room for it; pull retired disks, or remove the entries of retired volumes from the discovery directory."

// Names are what the plugin's commands are given.
type Names struct {
	Node string
	// PV is the name of the volume's PV, or of the one that is about to be made.
	PV string
}

// Word fills in the status, the attention, a copy's Why and the event's message of a decision that was made on o.
// Wording a decision again replaces them.
func Word(o decide.Observation, d decide.Decision, names Names) decide.Decision {
	w := wording{o: &o, d: &d, r: &d.Reason, run: commands(names)}
	own := w.line()
	whole := w.withReverts(own)
	d.Marks.Status, d.Marks.Attention = whole.text, whole.attention
	if d.Marks.CopyReport != nil {
		d.Marks.CopyReport.Why = w.whyCopyStands()
	}
	if d.Event.Reason != "" {
		d.Event.Message = w.message(own, whole)
	}
	return d
}

// wording is a decision with all that its sentences quote.
type wording struct {
	o   *decide.Observation
	d   *decide.Decision
	r   *decide.Reason
	run commands
}

// line is a status, and what a person has to do about it.
type line struct {
	attention marks.Attention
	text      string
}

// say makes a line that asks for no attention.
func say(parts ...string) line { return ask("", parts...) }

// ask joins the parts. They quote disks and errors, so the result is made short and printable.
func ask(attention marks.Attention, parts ...string) line {
	text := discovery.Printable(strings.Join(strings.Fields(strings.Join(parts, "")), " "))
	return line{attention, discovery.Brief(text)}
}

func (w wording) line() line {
	l := w.sentence()
	if w.r.KeepStatus {
		l.text = cmp.Or(w.o.PV.Annotations[marks.AnnStatus], l.text)
	}
	return l
}

// withReverts adds the conflict over the PV's marks to the status, once.
func (w wording) withReverts(l line) line {
	if w.o.PV == nil {
		return l
	}
	l.text, _, _ = strings.Cut(l.text, revertsOpening)
	keys := w.o.Reverted.Keys
	if len(keys) == 0 {
		return l
	}
	if l.attention == "" || slices.Contains(keys, marks.AnnWiping) {
		l.attention = marks.NeedsConfig
	}
	return ask(l.attention, l.text, revertsOpening, strings.Join(keys, ", "), " on this PV; make that webhook or controller leave them alone.")
}
