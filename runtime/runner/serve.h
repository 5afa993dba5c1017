// Carries out a stream of requests on a model. It lives as long as the process, and any error ends both.
#pragma once

#include "classifier.h"
#include "cores.h"
#include "device.h"

namespace runner {

class Server {
 public:
  Server(Session* session, int threads, const Cores& cores) : session_(session), threads_(threads), cores_(cores) {}

  // With no stream for `replies`, they are dropped. Returns how many expectations were met; one that is not is fatal.
  int Serve(FILE* requests, FILE* replies);
  // On the last inputs. Returns the seconds that it took.
  double Run();
  void Describe(Report* report) const;

 private:
  double Classify(const Message& frame);
  void GetOutputs(Message* outputs);

  Session* session_;
  int threads_;
  Cores cores_;
  Classifier classifier_ = {};
  Message inputs_ = {};
  adderctl_error error_ = {};
};

}  // namespace runner
