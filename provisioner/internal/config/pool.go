package config

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// Applies reports whether the class takes volumes on this node. A class with a
// nodeSelector takes none until OnNode has found that it matches. It looks after
// the PVs that it has all the same, so that no change of a label hands a tenant's
// volume to a class that wipes in another way.
func (c *Class) Applies() bool { return len(c.NodeSelector) == 0 || c.Matched }

// Matching lists, by name, the classes whose nodeSelector picks a node with these labels.
func (c *Config) Matching(node map[string]string) (classes []string) {
	for name, class := range c.Classes {
		if len(class.NodeSelector) > 0 && labels.SelectorFromValidatedSet(class.NodeSelector).Matches(labels.Set(node)) {
			classes = append(classes, name)
		}
	}
	slices.Sort(classes)
	return classes
}

// OnNode is the loaded configuration as it holds on a node with these labels.
func (c *Config) OnNode(node map[string]string) *Config {
	here := *c
	here.Classes = maps.Clone(c.Classes)
	for _, name := range c.Matching(node) {
		class := *c.Classes[name]
		class.Matched = true
		here.Classes[name] = &class
	}
	return &here
}

// LabelsFor gives the fixed labels of a class's new PVs.
func (c *Config) LabelsFor(class *Class) map[string]string {
	return labels.Merge(c.LabelsForPV, class.LabelsForPV)
}
