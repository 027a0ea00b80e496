package diskrecord

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"
)

type schemaNode struct {
	Properties map[string]schemaNode
	Items      *schemaNode
}

func (n schemaNode) paths(prefix string) (all []string) {
	if n.Items != nil {
		return n.Items.paths(prefix)
	}
	for name, property := range n.Properties {
		all = slices.Concat(all, []string{prefix + name}, property.paths(prefix+name+"."))
	}
	return all
}

func fieldPaths(t reflect.Type, prefix string) (all []string) {
	if t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t == reflect.TypeFor[time.Time]() {
		return nil
	}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		all = slices.Concat(all, []string{prefix + name}, fieldPaths(field.Type, prefix+name+"."))
	}
	return all
}

// The API server silently drops a field that the CRD lacks.
func TestCRDHasEveryFieldOfTheType(t *testing.T) {
	var crd struct {
		Spec struct {
			Versions []struct {
				Schema struct{ OpenAPIV3Schema schemaNode }
			}
		}
	}
	text, err := os.ReadFile("../../../deploy/chart/files/diskrecords.yaml")
	if err == nil {
		err = yaml.Unmarshal(text, &crd)
	}
	if err != nil {
		t.Fatal(err)
	}
	served, declared := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].paths(""), fieldPaths(reflect.TypeFor[Spec](), "")
	slices.Sort(served)
	slices.Sort(declared)
	if diff := cmp.Diff(declared, served); diff != "" {
		t.Errorf("the type (-) and the CRD (+) differ:\n%s", diff)
	}
}

func TestEveryNodeNameGivesARecordThatCanBeStored(t *testing.T) {
	for _, node := range []string{"a", "ip-10-0-0-1.ec2.internal", strings.Repeat("long.", 50) + "abc", "Host_Label"} {
		record := New(Spec{Outcome: Unwiped, Node: node, Volume: Volume{UID: "0b7f6d1e-5c1a-4a51-9d0e-7f2b3c4d5e6f"}})
		faults := validation.IsDNS1123Subdomain(record.Name)
		for _, value := range record.Labels {
			faults = append(faults, validation.IsValidLabelValue(value)...)
		}
		if len(faults) > 0 {
			t.Errorf("node %q: %v", node, faults)
		}
	}
}
