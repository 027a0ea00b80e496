package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/diskwarden/diskwarden/provisioner/internal/agentstatus"
	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/render"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/volume"
)

// Filter chooses volumes. Each field that is set must match.
type Filter struct {
	Node, Class string
	// Health holds values of Healths, in any letter case.
	Health []string
	// Attention keeps what waits for a person.
	Attention bool
	// Selector is a label selector.
	Selector string
}

// Healths lists the values of Filter.Health.
func Healths() (names []string) {
	for _, health := range volume.Healths() {
		names = append(names, string(health))
	}
	return names
}

// selector leaves to the API server all that labels can say.
func (f Filter) selector() (labels.Selector, error) {
	terms := []string{marks.LabelNode}
	if f.Node != "" {
		if len(validation.IsDNS1123Subdomain(f.Node)) > 0 {
			return nil, fmt.Errorf("--node %q is not a node's name; give one name, as kubectl get nodes shows it", f.Node)
		}
		terms[0] += "=" + marks.NodeLabel(f.Node)
	}
	var healths []string
	for _, given := range f.Health {
		i := slices.IndexFunc(Healths(), func(name string) bool { return strings.EqualFold(name, given) })
		if i < 0 {
			return nil, fmt.Errorf("--health %q is not known; use %s", given, strings.Join(Healths(), ", "))
		}
		healths = append(healths, Healths()[i])
	}
	if len(healths) > 0 {
		terms = append(terms, fmt.Sprintf("%s in (%s)", marks.LabelHealth, strings.Join(healths, ",")))
	}
	if strings.TrimSpace(f.Selector) != "" {
		terms = append(terms, f.Selector)
	}
	selector, err := labels.Parse(strings.Join(terms, ","))
	if err != nil {
		return nil, fmt.Errorf("--selector %q is not a label selector: %w", f.Selector, err)
	}
	return selector, nil
}

func (f Filter) takesClass(class string) bool { return f.Class == "" || f.Class == class }

// Volumes gives the volumes that match, retired ones too, by node and path.
func (p *Plugin) Volumes(ctx context.Context, f Filter) (volumes []Volume, err error) {
	targets, err := p.Matching(ctx, f)
	for _, t := range targets {
		volumes = append(volumes, t.Volume)
	}
	return volumes, err
}

// Matching is Volumes, with the PV of each.
func (p *Plugin) Matching(ctx context.Context, f Filter) ([]Target, error) {
	selector, err := f.selector()
	if err != nil {
		return nil, err
	}
	var volumes []Target
	var roll agentstatus.Roll
	var reads errgroup.Group
	reads.Go(func() error {
		return p.API.EachPV(ctx, selector, func(pv *corev1.PersistentVolume) {
			if f.takesClass(pv.Spec.StorageClassName) && marks.NodeOf(pv) != "" {
				volumes = append(volumes, newTarget(pv))
			}
		})
	})
	reads.Go(func() error {
		roll = p.callRoll(ctx, f.Node)
		return nil
	})
	var retired []Target
	nodes := map[string]agentstatus.NodeState{}
	nodesErr := p.eachNode(ctx, f.Node, func(node *corev1.Node) {
		nodes[node.Name] = agentstatus.StateOf(node)
		for _, entry := range marks.RetiredOn(node) {
			retired = append(retired, Target{Volume: volume.FromRetired(node.Name, entry)})
		}
	})
	if err := reads.Wait(); err != nil {
		return nil, fmt.Errorf("cannot list the PVs: %w", err)
	}
	if kube.Denied(nodesErr) {
		p.Console.Warn("retired volumes are left out: " + nodesErr.Error())
	} else if nodesErr != nil {
		return nil, fmt.Errorf("cannot read the retired volumes from the Nodes: %w", nodesErr)
	}
	for i := range volumes {
		node, listed := nodes[volumes[i].Node]
		if !listed && nodesErr == nil {
			node = agentstatus.NodeGone
		}
		volumes[i].weigh(roll, node)
	}
	for _, t := range retired {
		if f.takesClass(t.Class) && selector.Matches(t.RetiredLabels()) {
			volumes = append(volumes, t)
		}
	}
	// No label could say that a node is down.
	volumes = slices.DeleteFunc(volumes, func(t Target) bool { return f.Attention && t.Attention == "" })
	slices.SortStableFunc(volumes, func(a, b Target) int {
		return cmp.Or(strings.Compare(a.Node, b.Node), strings.Compare(a.Path, b.Path))
	})
	return volumes, nil
}

// retiredOn gives the retired volumes of one node, or with "" of all.
func (p *Plugin) retiredOn(ctx context.Context, name string) (retired []Volume, err error) {
	err = p.eachNode(ctx, name, func(node *corev1.Node) { retired = append(retired, retiredIn(node)...) })
	return retired, err
}

// eachNode visits one Node, or with "" all.
func (p *Plugin) eachNode(ctx context.Context, name string, visit func(*corev1.Node)) error {
	if name == "" {
		return p.API.EachNode(ctx, visit)
	}
	node, err := p.API.Node(ctx, name)
	if err == nil {
		visit(node)
	} else if !apierrors.IsNotFound(err) { // its PVs may outlive it
		return err
	}
	return nil
}

func retiredIn(node *corev1.Node) (retired []Volume) {
	for _, entry := range marks.RetiredOn(node) {
		retired = append(retired, volume.FromRetired(node.Name, entry))
	}
	volume.ShareVitals(retired)
	return retired
}

// List prints the volumes that match. headers is for the two tables.
func (p *Plugin) List(ctx context.Context, f Filter, format Format, headers bool) error {
	if !slices.Contains([]Format{Text, Wide, Name, JSON, YAML}, format) {
		return fmt.Errorf("--output %q is not known; use wide, name, json or yaml", format)
	}
	volumes, err := p.Volumes(ctx, f)
	if err != nil {
		return err
	}
	var text string
	switch {
	case format == JSON || format == YAML:
		text, err = encode(volume.NewList(volumes), format)
	case len(volumes) == 0 && f.Attention:
		p.Console.Note("Nothing waits for a person.")
	case len(volumes) == 0:
		p.Console.Note("No volumes found.")
	case format == Name:
		refs := make([]string, len(volumes))
		for i, v := range volumes {
			refs[i] = v.Ref()
		}
		text = strings.Join(refs, "\n") + "\n"
	default:
		err = render.Table(p.Console.Out, volumes, format == Wide, headers)
		p.warnOfSilence(volumes)
		if headers && slices.ContainsFunc(volumes, Volume.AwaitsWipe) {
			p.Console.Note("To undo a release before its wipe: " + p.Shell.Plugin("rescue", "PV"))
		}
	}
	if err != nil {
		return err
	}
	return p.Console.write(p.Console.Out, text)
}
