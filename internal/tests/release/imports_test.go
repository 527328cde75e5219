package release

import (
	"strings"
	"testing"
)

func TestTheCoreLinksNoCloudOrBrokerCode(t *testing.T) {
	for _, row := range goList(t, "-deps", ".", "./state", "./codec", "./window", "./flow", "./sink/...") {
		for _, heavy := range []string{"github.com/aws/", "github.com/twmb/franz-go", "github.com/apache/", "github.com/spf13/"} {
			if strings.HasPrefix(row[0], heavy) {
				t.Errorf("the core imports %s", row[0])
			}
		}
	}
}

func TestTheLowerPackagesNeverImportTheRoot(t *testing.T) {
	lower := strings.Fields("./window ./state ./codec/... ./statebackend/... ./changelog ./materializer ./savepoint ./registry ./checkpoint ./storage/... ./ref")
	for _, row := range goList(t, append([]string{"-f", "{{.ImportPath}} {{join .Deps \" \"}}"}, lower...)...) {
		for _, dependency := range row[1:] {
			if dependency == module || row[0] == module+"/ref" && strings.HasPrefix(dependency, module) {
				t.Errorf("%s imports %s", row[0], dependency)
			}
		}
	}
}
