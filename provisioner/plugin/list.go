package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/plugin/internal/document"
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
	// Namespace and Claim go by the claim that has the volume, had it last, or that it is kept for.
	// Claim is NAMESPACE/NAME, or a name in any namespace.
	Namespace, Claim string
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

// checkClaim refuses what could match no claim.
func (f Filter) checkClaim() error {
	namespace, name, qualified := strings.Cut(f.Claim, "/")
	if !qualified {
		namespace, name = f.Namespace, f.Claim
	}
	switch {
	case f.Namespace != "" && len(validation.IsDNS1123Label(f.Namespace)) > 0:
		return fmt.Errorf("--namespace %q is not a namespace's name; give one, as kubectl get namespaces shows it", f.Namespace)
	case f.Namespace != "" && namespace != f.Namespace:
		return fmt.Errorf("--claim %s is not in --namespace %s; leave one of the namespaces out", f.Claim, f.Namespace)
	case f.Claim != "" && len(validation.IsDNS1123Subdomain(name)) > 0:
		return fmt.Errorf("--claim %q is not a claim's name; give NAME or NAMESPACE/NAME", f.Claim)
	default:
		return nil
	}
}

// takes applies what no label can say, such as that a node is down.
func (f Filter) takes(v *Volume) bool {
	if f.Attention && v.Attention == "" {
		return false
	}
	if f.Namespace+f.Claim == "" {
		return true
	}
	claim := cmp.Or(v.Claim, v.ReservedFor)
	return claim != nil && either(f.Namespace, claim.Namespace) && either(f.Claim, claim.Name, claim.String())
}

// either reports whether a filter is unset, or is one of the values.
func either(wanted string, values ...string) bool {
	return wanted == "" || slices.Contains(values, wanted)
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
		return document.WriteList(p.Console.Out, document.Format(format), volume.ListType, volumes)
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
