import { validate } from "dockerfile-utils";
import { StatefulSet } from "kubernetes-models/apps/v1/StatefulSet";
import { Service } from "kubernetes-models/v1/Service";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { PI_VERSIONS } from "../support/world.ts";
import { container, exampleFile, imageEnv, natsValues, service, statefulSet } from "./kubernetes-files.ts";

test("the Dockerfile passes its linter, and installs a Pi that is tested", () => {
  const dockerfile = exampleFile("Dockerfile");
  expect(validate(dockerfile)).toEqual([]);
  expect(PI_VERSIONS).toContain(/PI_VERSION=(\S+)/.exec(dockerfile)?.[1]);
});

test("the manifests fit Kubernetes' schemas", () => {
  expect(() => new Service(service).validate()).not.toThrow();
  expect(() => new StatefulSet(statefulSet).validate()).not.toThrow();
});

test("the files agree with each other, and the home is inside a volume that lasts", () => {
  const { volumeClaimTemplates, template, serviceName } = statefulSet.spec;
  const mounts: { name: string; mountPath: string; subPath?: string }[] = container.volumeMounts;
  const home = mounts.find(({ mountPath }) => imageEnv.COTAL_PI_HOME!.startsWith(`${mountPath}/`));
  expect(volumeClaimTemplates).toContainEqual(expect.objectContaining({ metadata: { name: home?.name } }));
  const team = mounts.find(({ mountPath }) => container.args.includes(mountPath));
  const [{ name, files }] = parse(exampleFile("kustomization.yaml")).configMapGenerator;
  expect(template.spec.volumes).toContainEqual({ name: team?.name, configMap: { name } });
  expect(files).toEqual([team?.subPath]);
  expect(container.env).toContainEqual({ name: "COTAL_TOKEN", ...natsValues.container.env.TOKEN });
  expect(serviceName).toBe(service.metadata.name);
});
