// A bundle of its own: see load.ts.
export { createHttpHeaders } from '@azure/core-rest-pipeline';
export {
  ClientCertificateCredential,
  ClientSecretCredential,
  ManagedIdentityCredential,
  WorkloadIdentityCredential,
} from '@azure/identity';
