// The descriptors of gRPC's health and reflection protocols.
import { create, createFileRegistry, type Message, type MessageInitShape } from '@bufbuild/protobuf';
import type { GenMessage, GenService } from '@bufbuild/protobuf/codegenv2';
import { protoCamelCase } from '@bufbuild/protobuf/reflect';
import {
  FieldDescriptorProto_Label as Label,
  FieldDescriptorProto_Type as Type,
  FileDescriptorProtoSchema,
  type FieldDescriptorProtoSchema,
} from '@bufbuild/protobuf/wkt';

type Field = MessageInitShape<typeof FieldDescriptorProtoSchema>;

interface Method<Kind, Input, Output> {
  methodKind: Kind;
  input: GenMessage<Message & Input>;
  output: GenMessage<Message & Output>;
}

const REPEATED = { label: Label.REPEATED };
const IN_ONEOF = { oneofIndex: 0 };

/** A type that is given by its full name is a message. */
function field(
  number: number,
  name: string,
  type: Type | string,
  more: Pick<Field, 'label' | 'oneofIndex'> = {},
): Field {
  const typed = typeof type === 'string' ? { type: Type.MESSAGE, typeName: type } : { type };
  return { number, name, jsonName: protoCamelCase(name), label: Label.OPTIONAL, ...typed, ...more };
}

function serviceOf(file: MessageInitShape<typeof FileDescriptorProtoSchema>): unknown {
  const proto = create(FileDescriptorProtoSchema, file);
  proto.syntax = 'proto3';
  return createFileRegistry(proto, () => undefined).getService(`${proto.package}.${proto.service[0]!.name}`);
}

export const ServingStatus = { UNKNOWN: 0, SERVING: 1, NOT_SERVING: 2, SERVICE_UNKNOWN: 3 } as const;

const healthTypes = {
  inputType: '.grpc.health.v1.HealthCheckRequest',
  outputType: '.grpc.health.v1.HealthCheckResponse',
};

export const Health = serviceOf({
  name: 'grpc/health/v1/health.proto',
  package: 'grpc.health.v1',
  messageType: [
    { name: 'HealthCheckRequest', field: [field(1, 'service', Type.STRING)] },
    {
      name: 'HealthCheckResponse',
      field: [Object.assign(field(1, 'status', Type.ENUM), { typeName: `${healthTypes.outputType}.ServingStatus` })],
      enumType: [
        { name: 'ServingStatus', value: Object.entries(ServingStatus).map(([name, number]) => ({ name, number })) },
      ],
    },
  ],
  service: [
    {
      name: 'Health',
      method: [
        { name: 'Check', ...healthTypes },
        { name: 'Watch', ...healthTypes, serverStreaming: true },
      ],
    },
  ],
}) as GenService<{
  check: Method<'unary', { service: string }, { status: number }>;
  watch: Method<'server_streaming', { service: string }, { status: number }>;
}>;

export type ReflectionQuestion =
  | { case: 'fileByFilename' | 'fileContainingSymbol' | 'allExtensionNumbersOfType' | 'listServices'; value: string }
  | { case: 'fileContainingExtension'; value: { containingType: string; extensionNumber: number } }
  | { case: undefined; value?: undefined };

export type ReflectionAnswer =
  | { case: 'fileDescriptorResponse'; value: { fileDescriptorProto: Uint8Array[] } }
  | { case: 'allExtensionNumbersResponse'; value: { baseTypeName: string; extensionNumber: number[] } }
  | { case: 'listServicesResponse'; value: { service: { name: string }[] } }
  | { case: 'errorResponse'; value: { errorCode: number; errorMessage: string } };

type Reflection = GenService<{
  serverReflectionInfo: Method<
    'bidi_streaming',
    { host: string; messageRequest: ReflectionQuestion },
    { validHost: string; originalRequest?: Message; messageResponse: ReflectionAnswer }
  >;
}>;

function reflectionOf(version: string): Reflection {
  const own = (name: string): string => `.grpc.reflection.${version}.${name}`;
  const [inputType, outputType] = [own('ServerReflectionRequest'), own('ServerReflectionResponse')];
  return serviceOf({
    name: `grpc/reflection/${version}/reflection.proto`,
    package: `grpc.reflection.${version}`,
    messageType: [
      {
        name: 'ServerReflectionRequest',
        oneofDecl: [{ name: 'message_request' }],
        field: [
          field(1, 'host', Type.STRING),
          field(3, 'file_by_filename', Type.STRING, IN_ONEOF),
          field(4, 'file_containing_symbol', Type.STRING, IN_ONEOF),
          field(5, 'file_containing_extension', own('ExtensionRequest'), IN_ONEOF),
          field(6, 'all_extension_numbers_of_type', Type.STRING, IN_ONEOF),
          field(7, 'list_services', Type.STRING, IN_ONEOF),
        ],
      },
      {
        name: 'ExtensionRequest',
        field: [field(1, 'containing_type', Type.STRING), field(2, 'extension_number', Type.INT32)],
      },
      {
        name: 'ServerReflectionResponse',
        oneofDecl: [{ name: 'message_response' }],
        field: [
          field(1, 'valid_host', Type.STRING),
          field(2, 'original_request', inputType),
          field(4, 'file_descriptor_response', own('FileDescriptorResponse'), IN_ONEOF),
          field(5, 'all_extension_numbers_response', own('ExtensionNumberResponse'), IN_ONEOF),
          field(6, 'list_services_response', own('ListServiceResponse'), IN_ONEOF),
          field(7, 'error_response', own('ErrorResponse'), IN_ONEOF),
        ],
      },
      { name: 'FileDescriptorResponse', field: [field(1, 'file_descriptor_proto', Type.BYTES, REPEATED)] },
      {
        name: 'ExtensionNumberResponse',
        field: [field(1, 'base_type_name', Type.STRING), field(2, 'extension_number', Type.INT32, REPEATED)],
      },
      { name: 'ListServiceResponse', field: [field(1, 'service', own('ServiceResponse'), REPEATED)] },
      { name: 'ServiceResponse', field: [field(1, 'name', Type.STRING)] },
      { name: 'ErrorResponse', field: [field(1, 'error_code', Type.INT32), field(2, 'error_message', Type.STRING)] },
    ],
    service: [
      {
        name: 'ServerReflection',
        method: [{ name: 'ServerReflectionInfo', inputType, outputType, clientStreaming: true, serverStreaming: true }],
      },
    ],
  }) as Reflection;
}

/** The two differ only in their package, and many clients know only the older. */
export const reflectionServices = ['v1', 'v1alpha'].map(reflectionOf);
