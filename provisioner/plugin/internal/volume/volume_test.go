package volume

import (
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

type edit = func(*corev1.PersistentVolume)

// retained is a Released PV that waits for approve-wipe.
func retained(edits ...edit) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: "pv1", UID: "uid1",
			Labels: map[string]string{marks.LabelNode: "n1", marks.LabelHealth: "Healthy", marks.LabelState: "Retained", marks.LabelAttention: "ApproveWipe"},
			Annotations: map[string]string{
				marks.AnnStatus: "A sentence.",
				marks.AnnDisks:  `[{"id": "eui:1", "model": "M", "serial": "S", "size": 2048, "transport": "nvme", "slot": "PCI slot 3"}]`,
			},
		},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: "fast", PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
			Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Ki")},
			ClaimRef: &corev1.ObjectReference{Namespace: "db", Name: "data", UID: "claim1"},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased, LastPhaseTransitionTime: new(metav1.Unix(100, 0))},
	}
	pv.Spec.Local = &corev1.LocalVolumeSource{Path: "/mnt/a"}
	for _, edit := range edits {
		edit(pv)
	}
	return pv
}

func annotated(key, value string) edit {
	return func(pv *corev1.PersistentVolume) { pv.Annotations[key] = value }
}

func labelled(key, value string) edit {
	return func(pv *corev1.PersistentVolume) { marks.SetLabel(pv, key, value) }
}

func needing(attention marks.Attention) edit {
	return labelled(marks.LabelAttention, string(attention))
}

func unbound(taints ...marks.Taint) edit {
	return func(pv *corev1.PersistentVolume) {
		pv.Spec.ClaimRef, pv.Status.Phase = nil, corev1.VolumeAvailable
		marks.SetTaints(pv, taints)
	}
}

func bound(pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeBound }

func TestFormatIsStable(t *testing.T) {
	wiping := retained(
		annotated(marks.AnnCordon, "why"), annotated(marks.AnnEvidence, `["E"]`), annotated(string(marks.ApproveRetire), "uid1"),
		annotated(string(marks.ApproveReuse), "an older PV's"), annotated(marks.AnnWiping, `{"id": "w1", "cause": "ApproveWipe"}`),
		annotated(marks.AnnProgress, `{"step": "erasing", "done": 1, "total": 4, "bytesPerSecond": 1, "secondsLeft": 3, "at": "2026-01-02T03:04:05Z"}`))
	gone := marks.Retired{ID: "r1", PV: "pv2", PVUID: "uid2", Class: "fast", Path: "/mnt/b", Mode: "Block", Health: "Failed", At: time.Unix(0, 0).UTC()}
	got, err := yaml.Marshal(List{ListType, []Volume{FromPV(wiping), FromRetired("n1", gone)}})
	if err != nil {
		t.Fatal(err)
	}
	want, err := os.ReadFile("testdata/list.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), string(got)); diff != "" {
		t.Errorf("fields may only be added (-want +got):\n%s", diff)
	}
}

func TestEveryFieldIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/plugin.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "## JSON and YAML")
	var check func(reflect.Type)
	check = func(kind reflect.Type) {
		for kind.Kind() == reflect.Pointer || kind.Kind() == reflect.Slice {
			kind = kind.Elem()
		}
		if kind.Kind() != reflect.Struct || kind.PkgPath() != reflect.TypeFor[Volume]().PkgPath() {
			return
		}
		for field := range kind.Fields() {
			name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			want := "`" + name + "`"
			if options != "" {
				want += "?"
			}
			if name != "" && !strings.Contains(section, want) {
				t.Errorf("docs/plugin.md lacks %s, of %s", want, kind.Name())
			}
			check(field.Type)
		}
	}
	check(reflect.TypeFor[List]())
	check(reflect.TypeFor[Description]())
}

func TestOnlyTheFactsBehindAnApprovalCountAsAChange(t *testing.T) {
	for want, change := range map[string]edit{
		"another PV": func(pv *corev1.PersistentVolume) { pv.UID = "uid2" },
		"identity":   annotated(marks.AnnIdentity, "{}"),
		"taints":     unbound(marks.HoldsData),
		"claim":      func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "claim2" },
		"its phase":  bound,
		"phase":      func(pv *corev1.PersistentVolume) { pv.Status.LastPhaseTransitionTime = new(metav1.Unix(200, 0)) },
		"policy":     func(pv *corev1.PersistentVolume) { pv.Spec.PersistentVolumeReclaimPolicy = "Delete" },
		"health":     labelled(marks.LabelHealth, "Failed"),
		"wipe":       annotated(marks.AnnWiping, `{"id": "w1"}`),
		"approvals":  annotated(string(marks.ApproveReuse), "uid1"),
		"deleted":    func(pv *corev1.PersistentVolume) { pv.DeletionTimestamp = new(metav1.Unix(200, 0)) },
	} {
		if got := Change(retained(), retained(change)); !strings.Contains(got, want) {
			t.Errorf("got %q, want a change of %q", got, want)
		}
	}
	harmless := retained(annotated(marks.AnnStatus, "Other words."), annotated(marks.AnnProgress, "{}"), labelled("team", "x"))
	if got := Change(retained(), harmless); got != "" {
		t.Errorf("a harmless edit counts as %q", got)
	}
}

func TestNextCommandIsOneThatCanApply(t *testing.T) {
	failed, missing, degraded := labelled(marks.LabelHealth, "Failed"), labelled(marks.LabelHealth, "Missing"), labelled(marks.LabelHealth, "Degraded")
	for name, c := range map[string]struct {
		edits []edit
		want  string
	}{
		"retained":        {nil, "approve wipe pv1 --wait"},
		"holds data":      {[]edit{unbound(marks.HoldsData)}, "approve wipe pv1 --wait"},
		"unverified":      {[]edit{unbound(), needing(""), labelled(marks.LabelState, "Unverified")}, "approve wipe pv1 --wait"},
		"failed":          {[]edit{unbound(marks.DiskFailed), failed, needing(marks.NeedsNewDisk)}, "retire pv1"},
		"failed retained": {[]edit{failed}, "approve wipe pv1 --wait"},
		"degraded":        {[]edit{unbound(), degraded, needing("")}, "retire pv1"},
		"missing":         {[]edit{missing, needing(marks.NeedsRemovalApproval)}, "approve removal pv1 --wait"},
		"wipe fails":      {[]edit{failed, needing(marks.NeedsWipeRepair)}, "locate pv1"},
		"retiring":        {[]edit{needing(""), annotated(marks.AnnWiping, `{"retire": true}`)}, "retire pv1"},
		"cordoned":        {[]edit{unbound(marks.Cordoned), needing(""), annotated(marks.AnnCordon, "")}, "uncordon pv1"},
		"bound failed":    {[]edit{bound, failed, needing(marks.NeedsNewDisk)}, "replace pv1"},
		"bound degraded":  {[]edit{bound, degraded, needing("")}, "cordon pv1"},
	} {
		v := FromPV(retained(c.edits...))
		if steps := Shell(nil).Next(v); len(steps) == 0 || !strings.HasSuffix(steps[0].Command, " "+c.want) {
			t.Errorf("%s: got %v, want %q first", name, steps, c.want)
		}
		for _, approval := range marks.Approvals() {
			_, kind, _ := strings.Cut(string(approval), "approve-")
			if why := v.Refusal(approval); why != "" && strings.Contains(c.want, kind+" ") {
				t.Errorf("%s: %q is suggested, and refused: %s", name, c.want, why)
			}
		}
	}
}

func TestBindingThatTheAgentHasNotSeenIsRefused(t *testing.T) {
	v := FromPV(retained(labelled(marks.LabelState, "Offered"), func(pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeAvailable }))
	for _, approval := range marks.Approvals() {
		if approval == marks.ApproveRelink {
			continue // it applies to a Bound PV too
		}
		if why := v.Refusal(approval); !strings.Contains(why, "Bound to db/data") || v.State != marks.StateBound {
			t.Errorf("%s on a PV in the state %s: %q", approval, v.State, why)
		}
	}
}

func TestSuggestedCommandSurvivesAShell(t *testing.T) {
	args := []string{"plain", "two words", "it's", "$HOME", "a;b", "*", ""}
	line := Shell{"--context=a b"}.Kubectl(args...)
	got, err := exec.Command("sh", "-c", `kubectl() { printf '<%s>' "$@"; }; `+line).Output()
	if want := "<" + strings.Join(args, "><") + "><--context=a b>"; err != nil || string(got) != want {
		t.Errorf("%s gives %s (%v), want %s", line, got, err, want)
	}
}

func TestWhatAWipeHasPartlyDestroyedIsNotRescued(t *testing.T) {
	if why := (Shell{}).RescueRefusal(FromPV(retained())); why != "" {
		t.Errorf("a whole volume is refused: %s", why)
	}
	if why := (Shell{}).RescueRefusal(FromPV(retained(annotated(marks.AnnPartlyWiped, "true")))); !strings.Contains(why, "too late") {
		t.Errorf("a partly wiped volume gives %q", why)
	}
}

func TestAClaimInDoubtIsNotTakenForTheOwner(t *testing.T) {
	disputed := func(dispute string) edit { return annotated(marks.AnnLineage, `{"dispute": `+dispute+`}`) }
	for name, c := range map[string]struct {
		pv    *corev1.PersistentVolume
		known bool
	}{
		"released by its tenant":            {retained(), true},
		"disputed, with the last name":      {retained(disputed(`{"reason": "Copied"}`)), true},
		"back with a restore":               {retained(disputed(`{"reason": "Copied", "staleClaim": "claim1"}`)), false},
		"in doubt, over nobody else's data": {retained(disputed(`{"reason": "OtherPV", "staleClaim": "claim1", "entitled": true}`)), true},
	} {
		if owner := FromPV(c.pv).Owner(); (owner != nil) != c.known {
			t.Errorf("%s: the owner is %v", name, owner)
		}
	}
}
